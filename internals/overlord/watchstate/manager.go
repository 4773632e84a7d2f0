// Package watchstate reads the env files and the watched files of services, and
// keeps what it read up to date. An event from the kernel only ever means "read
// again": comparing digests decides whether anything changed.
package watchstate

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

const (
	// Files are read again once they have been quiet for quietTime, so a burst
	// of writes is one change; but after maxBurst at the latest.
	quietTime = 500 * time.Millisecond
	maxBurst  = 10 * time.Second
	// pollInterval applies where inotify is refused.
	pollInterval = 700 * time.Millisecond
	// firstReadWait is how long a new plan waits for its files to be read.
	firstReadWait = 100 * time.Millisecond
)

// Options are a Manager's callbacks. None may call the Manager's
// PlanChanged or Close.
type Options struct {
	// Changed is called when a service's files have changed and settled.
	Changed func(service string)
	// Report is called with why some of a service's files cannot be seen, or nil.
	Report func(service string, err error)
	Warn   func(message string)
}

// Manager follows the files of the plan's services.
type Manager struct {
	opts Options

	mu       sync.Mutex
	plan     *plan.Plan
	services map[string]*service
	sources  map[item]*source
	watcher  watcher
	closed   bool
}

// service is the latest reading of one service's files.
type service struct {
	config *plan.Config
	view   *view     // nil until the first reading
	asOf   time.Time // view has every write from before this; a slow reading must not replace a later one

	timer         *time.Timer
	lastEvent     time.Time // when its files last may have changed
	burstBegan    time.Time // zero unless a reading is due
	polled        bool
	changingPolls int  // polls in a row that have each found a change
	pendingNotify bool // a change that Changed has not been called for
}

// New returns a manager that does nothing until a plan names a file.
func New(opts Options) *Manager {
	return &Manager{
		opts: opts, plan: new(plan.Plan), services: make(map[string]*service), sources: make(map[item]*source),
		watcher: watcher{open: unix.InotifyInit1},
	}
}

// PlanChanged begins to follow the files of new services, and forgets the rest.
func (m *Manager) PlanChanged(p *plan.Plan) {
	var unread []*service
	m.mu.Lock()
	followed := false // whether any of the changed services has files, or had
	for _, name := range p.ChangedSince(m.plan) {
		config, s := p.Configs[name], m.services[name]
		hasFiles := config != nil && config.HasFiles()
		followed = followed || hasFiles || s != nil
		switch {
		case !hasFiles && s != nil:
			s.timer.Stop()
			delete(m.services, name)
			m.opts.Report(name, nil)
			continue
		case !hasFiles || m.closed:
			continue
		case s == nil:
			s = new(service)
			s.timer = time.AfterFunc(time.Hour, func() { m.refresh(s) })
			s.timer.Stop()
			m.services[name] = s
		case s.view != nil && slices.Equal(s.config.Watch, config.Watch) && slices.Equal(s.config.EnvFiles, config.EnvFiles):
			s.config = config
			s.view = newView(config, s.view.parts)
			continue
		}
		s.config = config
		s.view = nil
		unread = append(unread, s)
	}
	m.plan = p
	if followed {
		m.assignSources()
	}
	m.mu.Unlock()
	if len(unread) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		first := newPass(time.Now())
		pathguard.Each(unread, func(_ int, s *service) { m.update(s, first) })
	}()
	select {
	case <-done:
	case <-time.After(firstReadWait):
	}
}

// assignSources leaves a source for each item that a service names, and no other.
func (m *Manager) assignSources() {
	for _, src := range m.sources {
		clear(src.users)
	}
	for _, s := range m.services {
		for _, it := range itemsOf(s.config) {
			if m.sources[it] == nil {
				m.sources[it] = &source{users: make(map[*service]bool), warnedOf: make(map[string]bool)}
			}
			m.sources[it].users[s] = true
		}
	}
	for it, src := range m.sources {
		if len(src.users) == 0 {
			_, _ = m.watcher.set(src, nil) // only adding a watch can fail
			delete(m.sources, it)
		}
	}
}

// NewReader returns a function that reads a service's files afresh. Files that several calls
// share are read once. The function is safe for concurrent use, and its config need not be the plan's.
func (m *Manager) NewReader() func(*plan.Config) (*plan.Effective, error) {
	p := newPass(time.Now())
	return func(config *plan.Config) (*plan.Effective, error) {
		v := m.readAndKeep(config, p)
		m.mu.Lock()
		defer m.mu.Unlock()
		if s := m.services[config.Name]; s != nil && s.pendingNotify && !s.polled && !m.closed {
			s.debounce() // inotify may never report it, as on a network file system
		}
		return v.result()
	}
}

// readAndKeep returns a view of config's files, which becomes the service's if config is the plan's.
func (m *Manager) readAndKeep(config *plan.Config, p *pass) *view {
	parts := m.contentsOf(config, p)

	m.mu.Lock()
	s := m.services[config.Name]
	var v *view
	if s != nil && s.config == config {
		v = s.view
	}
	m.mu.Unlock()
	if v == nil || !slices.Equal(v.parts, parts) {
		v = newView(config, parts) // outside the lock, as it hashes
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s = m.services[config.Name]
	if s != nil && s.config == config && !m.closed && (s.view == nil || !p.since.Before(s.asOf)) {
		s.asOf = p.since
		m.setView(s, v)
	}
	return v
}

func (m *Manager) setView(s *service, v *view) {
	if old := s.view; old == nil || old.effective.Hash != v.effective.Hash || fmt.Sprint(old.err) != fmt.Sprint(v.err) {
		s.pendingNotify = true
	}
	s.view = v
	m.opts.Report(s.config.Name, v.unreadable)

	var watchErr error
	for _, it := range itemsOf(s.config) {
		watchErr = cmp.Or(watchErr, m.sources[it].watchErr)
	}
	if watchErr != nil && !s.polled {
		m.opts.Warn(fmt.Sprintf("Polling the files of service %q every %s, as inotify is refused: %v", s.config.Name, pollInterval, watchErr))
	}
	s.polled = watchErr != nil
	if s.polled {
		s.timer.Reset(pollInterval)
	} else if process.IsTransient(v.err) {
		s.scheduleRead() // it may be readable by then
	}
}

// debounce puts off the next reading until the files are quiet.
func (s *service) debounce() {
	s.scheduleRead()
	if time.Since(s.burstBegan) < maxBurst {
		s.timer.Reset(quietTime)
	}
}

// scheduleRead asks for a reading that begins after now, and puts off none that is due.
func (s *service) scheduleRead() {
	s.lastEvent = time.Now()
	if s.burstBegan.IsZero() {
		s.burstBegan = time.Now()
		s.timer.Reset(quietTime)
	}
}

// refresh is what a service's timer runs. The timers of services that share
// files go off together, so a reading that is a little old will do.
func (m *Manager) refresh(s *service) {
	since := time.Now().Add(-quietTime / 2)
	m.mu.Lock()
	since = slices.MaxFunc([]time.Time{since, s.lastEvent, s.asOf}, time.Time.Compare)
	s.burstBegan = time.Time{}
	m.mu.Unlock()
	m.update(s, newPass(since))
}

// update reads a service's files, and calls Changed if they have changed.
func (m *Manager) update(s *service, p *pass) {
	m.mu.Lock()
	config, before := s.config, s.view
	m.mu.Unlock()

	m.readAndKeep(config, p)

	m.mu.Lock()
	if s.config != config && m.services[config.Name] == s {
		s.debounce() // a new plan came in between, so the reading was not kept
	}
	// A poll knows that a burst is over only when two readings agree.
	changed := before != nil && s.view != nil && before.effective.Hash != s.view.effective.Hash
	inBurst := s.polled && changed && time.Duration(s.changingPolls)*pollInterval < maxBurst
	s.changingPolls++
	if !inBurst {
		s.changingPolls = 0
	}
	notify := s.pendingNotify && !inBurst
	s.pendingNotify = s.pendingNotify && inBurst
	m.mu.Unlock()
	if notify {
		m.opts.Changed(config.Name)
	}
}

// Cached returns the effective config by the latest reading, without touching
// the disk. Before the first reading it returns nil, nil.
func (m *Manager) Cached(config *plan.Config) (*plan.Effective, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.services[config.Name]; s != nil && s.view != nil {
		return s.view.result()
	}
	return nil, nil
}

// Close stops following files.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, s := range m.services {
		s.timer.Stop()
	}
	inotify, mounts := m.watcher.inotify, m.watcher.mounts
	m.watcher.inotify = nil
	m.mu.Unlock()
	if inotify != nil {
		mounts.Close()
		go inotify.Close() // the kernel takes tens of milliseconds over it
	}
}
