// Package watchstate reads the env files and the watched files of services, and
// keeps what it read up to date. An event from the kernel only ever means "read
// again": what has changed is for the digests to say.
package watchstate

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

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
	// firstReadPatience is how long a new plan waits for its files to be read.
	firstReadPatience = 100 * time.Millisecond
)

// Options are a Manager's ways to tell of things. None may call the Manager's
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
	services map[string]*service
	watcher  watcher
	reads    uint64
	closed   bool
}

// service is the latest reading of one service's files.
type service struct {
	config    *plan.Config
	reading   *reading
	serial    uint64 // of the reading, as a slow one must not replace a later one
	effective *plan.Effective

	timer      *time.Timer
	burstBegan time.Time
	polled     bool
	unsettled  int  // polls in a row that have each found a change
	untold     bool // a change that Changed has not been called for
}

// New returns a manager that does nothing until a plan names a file.
func New(opts Options) *Manager {
	return &Manager{opts: opts, services: make(map[string]*service), watcher: watcher{open: unix.InotifyInit1}}
}

// PlanChanged begins to follow the files of new services, and forgets the rest.
func (m *Manager) PlanChanged(p *plan.Plan) {
	var unread []*service
	m.mu.Lock()
	for name, s := range m.services {
		if config := p.Configs[name]; config == nil || !config.HasFiles() {
			s.timer.Stop()
			_, _ = m.watcher.set(s, nil) // only adding a watch can fail
			delete(m.services, name)
			m.opts.Report(name, nil)
		}
	}
	for name, config := range p.Configs {
		s := m.services[name]
		switch {
		case !config.HasFiles() || m.closed || s != nil && s.config == config:
			continue
		case s == nil:
			s = new(service)
			s.timer = time.AfterFunc(time.Hour, func() { m.refresh(s) })
			s.timer.Stop()
			m.services[name] = s
		case s.reading != nil && slices.Equal(s.config.Watch, config.Watch) && slices.Equal(s.config.EnvFiles, config.EnvFiles):
			s.config, s.effective = config, config.With(s.reading.files)
			continue
		}
		s.config, s.reading, s.effective = config, nil, nil
		unread = append(unread, s)
	}
	m.mu.Unlock()
	if len(unread) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, s := range unread {
			m.refresh(s)
		}
	}()
	select {
	case <-done:
	case <-time.After(firstReadPatience):
	}
}

// Read reads a service's files afresh. config need not be the plan's.
func (m *Manager) Read(config *plan.Config) (*plan.Effective, error) {
	effective, err := m.readAndKeep(config)
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.services[config.Name]; s != nil && s.untold && !s.polled && !m.closed {
		s.stir() // inotify may never tell of it, as on a network file system
	}
	return effective, err
}

func (m *Manager) readAndKeep(config *plan.Config) (*plan.Effective, error) {
	m.mu.Lock()
	m.reads++
	serial := m.reads
	m.mu.Unlock()

	r := read(config)
	effective := config.With(r.files)

	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.services[config.Name]; s != nil && s.config == config && serial > s.serial && !m.closed {
		s.serial = serial
		m.adopt(s, r, effective)
	}
	if r.err != nil {
		return nil, r.err
	}
	return effective, nil
}

func (m *Manager) adopt(s *service, r *reading, effective *plan.Effective) {
	if old := s.reading; old == nil || s.effective.Hash != effective.Hash || fmt.Sprint(old.err) != fmt.Sprint(r.err) {
		s.untold = true
	}
	s.reading, s.effective = r, effective
	if r.trouble != nil {
		m.opts.Report(s.config.Name, fmt.Errorf("service %q: %w", s.config.Name, r.trouble))
	} else {
		m.opts.Report(s.config.Name, nil)
	}

	unseen, err := false, m.watcher.start(m)
	if err == nil {
		unseen, err = m.watcher.set(s, r.interests)
	}
	r.interests = nil // they are the watcher's now
	if err != nil && !s.polled {
		m.opts.Warn(fmt.Sprintf("Polling the files of service %q every %s, as inotify is refused: %v", s.config.Name, pollInterval, err))
	}
	s.polled = err != nil
	if s.polled {
		s.timer.Reset(pollInterval)
	} else if unseen || process.IsShortage(r.err) {
		s.stir() // something may have changed before the watch began, or may be readable by then
	}
}

// stir puts off the next reading until the files are quiet.
func (s *service) stir() {
	if s.burstBegan.IsZero() {
		s.burstBegan = time.Now()
	}
	if time.Since(s.burstBegan) < maxBurst {
		s.timer.Reset(quietTime)
	}
}

// refresh reads a service's files, and tells of a change.
func (m *Manager) refresh(s *service) {
	m.mu.Lock()
	config, before := s.config, s.effective
	s.burstBegan = time.Time{}
	m.mu.Unlock()

	_, _ = m.readAndKeep(config)

	m.mu.Lock()
	if s.config != config && m.services[config.Name] == s {
		s.stir() // a new plan came in between, so the reading was not kept
	}
	// A poll knows that a burst is over only when two readings agree.
	inBurst := s.polled && before != nil && s.effective != nil && before.Hash != s.effective.Hash &&
		time.Duration(s.unsettled)*pollInterval < maxBurst
	s.unsettled++
	if !inBurst {
		s.unsettled = 0
	}
	tell := s.untold && !inBurst
	s.untold = s.untold && inBurst
	m.mu.Unlock()
	if tell {
		m.opts.Changed(config.Name)
	}
}

// Cached returns the effective config by the latest reading, without touching
// the disk. Before the first reading it returns nil, nil.
func (m *Manager) Cached(config *plan.Config) (*plan.Effective, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch s := m.services[config.Name]; {
	case s == nil || s.reading == nil:
		return nil, nil
	case s.reading.err != nil:
		return nil, s.reading.err
	default:
		return s.effective, nil
	}
}

// Close stops following files.
func (m *Manager) Close() {
	m.mu.Lock()
	m.closed = true
	for _, s := range m.services {
		s.timer.Stop()
	}
	inotify := m.watcher.inotify
	m.watcher.inotify = nil
	m.mu.Unlock()
	if inotify != nil {
		go inotify.Close() // the kernel takes tens of milliseconds over it
	}
}
