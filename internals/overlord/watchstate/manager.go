// Package watchstate reads the files that are part of services' configs, and keeps what it read up to date. An
// event from the kernel only ever means "read again": comparing what was read decides whether anything changed.
//
// An item is one path that a service names: an env file, a file of "env-from", a pattern of "watch", or either end
// of an entry of "files". Each item in the plan has one source, which reads and watches it for all the services
// that name it. (The layer key "source" is called a copySource here.) A view is one service's config combined with
// the contents of its items. A pass is one round of reading, within which services share what has been read.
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
	// quietTime is how long files must go without an event before they are read again, so that a burst
	// of writes counts as one change.
	quietTime = 500 * time.Millisecond
	// maxBurst is how long a burst of writes can put off the reading.
	maxBurst = 10 * time.Second
	// pollInterval is how often files are read when inotify is refused.
	pollInterval = 700 * time.Millisecond
	// firstReadWait is how long PlanChanged waits for new files to be read. A slower reading goes on in the
	// background.
	firstReadWait = 100 * time.Millisecond
)

// Options are a Manager's callbacks. None may call the Manager's
// PlanChanged or Close.
type Options struct {
	// Changed is called when a service's files have changed and settled. That includes a write to one of its
	// declared paths, whether from outside or by the daemon, although such a write leaves the hash as it is.
	Changed func(service string)
	// Report is called with the reason why some of a service's files cannot be read, or with nil if all can.
	Report func(service string, err error)
	// Warn is called with a message for the daemon's warnings.
	Warn func(message string)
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

// service holds the latest reading of one service's files, and schedules the next. Manager.mu guards it.
type service struct {
	config *plan.Config
	// view is nil until the first reading.
	view *view
	// asOf says how fresh view is: it includes every write that was made before this time. A slow reading
	// with an earlier time must not replace it.
	asOf time.Time

	// timer starts the next reading.
	timer *time.Timer
	// lastEvent is the latest time at which the files may have changed.
	lastEvent time.Time
	// burstBegan is the time of the first event since the last reading. It is zero unless a reading is due.
	burstBegan time.Time
	// polled is true if the files cannot be watched, and so are read every pollInterval.
	polled bool
	// changingPolls counts the polls in a row that have each found a change.
	changingPolls int
	// pendingNotify is true if the view has changed, and Options.Changed has not been called for that yet.
	pendingNotify bool
}

// New returns a manager that does nothing until a plan names a file.
func New(opts Options) *Manager {
	return &Manager{
		opts: opts, plan: new(plan.Plan), services: make(map[string]*service), sources: make(map[item]*source),
		watcher: watcher{open: unix.InotifyInit1},
	}
}

// PlanChanged begins to follow the files of new and changed services, and stops following files that the plan
// no longer names.
func (m *Manager) PlanChanged(p *plan.Plan) {
	var unread []*service
	m.mu.Lock()
	// filesAffected becomes true if any of the changed services has files now, or had them before.
	filesAffected := false
	for _, name := range p.ChangedSince(m.plan) {
		config := p.Configs[name]
		s := m.services[name]
		hasFiles := config != nil && config.HasFiles()
		filesAffected = filesAffected || hasFiles || s != nil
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
		case s.view != nil && namesSameFiles(s.config, config):
			// Only other keys have changed, so the last reading still holds.
			s.config = config
			s.view = newView(config, s.view.parts)
			continue
		}
		s.config = config
		s.view = nil
		unread = append(unread, s)
	}
	m.plan = p
	if filesAffected {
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

func namesSameFiles(a, b *plan.Config) bool { return slices.Equal(itemsOf(a), itemsOf(b)) }

// assignSources makes a source for each item that a service names, records which services use each
// source, and drops the sources that none uses. The caller holds m.mu.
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
			// This only removes watches, which cannot fail.
			_, _ = m.watcher.set(src, nil)
			delete(m.sources, it)
		}
	}
}

// NewReader returns a function that reads a service's files afresh. A file that several calls need is read
// only once. The function is safe for concurrent use, and accepts a config that is not in the plan.
func (m *Manager) NewReader() func(*plan.Config) (*plan.Revision, error) {
	p := newPass(time.Now())
	return func(config *plan.Config) (*plan.Revision, error) {
		v := m.readAndKeep(config, p)
		m.mu.Lock()
		defer m.mu.Unlock()
		if s := m.services[config.Name]; s != nil && s.pendingNotify && !s.polled && !m.closed {
			// This reading found a change that inotify may never report, as on a network file system.
			// Schedule a refresh, which calls Options.Changed.
			s.debounce()
		}
		return v.result()
	}
}

// readAndKeep reads config's files and returns a view of them. If config is the one in the plan, the view is
// also kept as the service's latest, unless a later reading has been kept meanwhile.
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
		// Making a view computes a hash, so it is done outside the lock.
		v = newView(config, parts)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	s = m.services[config.Name]
	if s == nil || s.config != config || m.closed {
		return v
	}
	if s.view == nil || !p.since.Before(s.asOf) {
		s.asOf = p.since
		m.setView(s, v)
	}
	return v
}

// setView stores a service's latest view. It schedules the next reading if the files must be polled, or if
// they failed for a reason that may pass. The caller holds m.mu.
func (m *Manager) setView(s *service, v *view) {
	old := s.view
	if old == nil || v.differsFrom(old) {
		s.pendingNotify = true
	}
	s.view = v
	m.opts.Report(s.config.Name, v.unreadable)

	var watchErr error
	for _, it := range itemsOf(s.config) {
		watchErr = cmp.Or(watchErr, m.sources[it].watchErr)
	}
	if watchErr != nil && !s.polled {
		m.opts.Warn(fmt.Sprintf("Polling the files of service %q every %s, as inotify is refused: %v",
			s.config.Name, pollInterval, watchErr))
	}
	s.polled = watchErr != nil
	if s.polled {
		s.timer.Reset(pollInterval)
	} else if process.IsTransient(v.err) {
		// The fault may have passed by the time of the next reading.
		s.scheduleRead()
	}
}

// debounce puts off the next reading until the files have been quiet for quietTime, unless the burst has
// already lasted for maxBurst.
func (s *service) debounce() {
	s.scheduleRead()
	if time.Since(s.burstBegan) < maxBurst {
		s.timer.Reset(quietTime)
	}
}

// scheduleRead asks for a reading that begins after now. Unlike debounce, it does not put off a reading that
// is already due.
func (s *service) scheduleRead() {
	s.lastEvent = time.Now()
	if s.burstBegan.IsZero() {
		s.burstBegan = time.Now()
		s.timer.Reset(quietTime)
	}
}

// refresh reads a service's files when its timer fires. The timers of services that share files fire
// together, so refresh accepts a reading that is a little old, provided that it began after the service's
// last event.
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
	config := s.config
	before := s.view
	m.mu.Unlock()

	m.readAndKeep(config, p)

	m.mu.Lock()
	if s.config != config && m.services[config.Name] == s {
		// A new plan arrived during the reading, so the reading was not kept and must be repeated.
		s.debounce()
	}
	// Polling has no events to go quiet, so a burst of writes counts as over only when two readings agree.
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

// Cached returns the effective config according to the latest reading, without touching the disk. Before the
// first reading it returns nil, nil.
func (m *Manager) Cached(config *plan.Config) (*plan.Revision, error) {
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
		// The kernel takes tens of milliseconds to close an inotify instance, so do not wait for it.
		go inotify.Close()
	}
}
