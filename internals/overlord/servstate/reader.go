package servstate

import (
	"os"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// readPatience is how long readings wait for those before them, which may hang
// on a network file system.
const readPatience = 500 * time.Millisecond

// reader reads files for the core. What is asked for during one pass makes up
// the next, so services that share files share the reading.
type reader struct {
	manager *Manager

	mu      sync.Mutex
	pending []supervise.ReadFiles
	busy    bool
}

func (r *reader) add(e supervise.ReadFiles) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = append(r.pending, e)
}

// start begins a pass, unless one is under way.
func (r *reader) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.busy && len(r.pending) > 0 {
		go r.pass(r.pending)
		r.busy = true
		r.pending = nil
	}
}

func (r *reader) pass(asked []supervise.ReadFiles) {
	next := sync.OnceFunc(func() {
		r.mu.Lock()
		r.busy = false
		r.mu.Unlock()
		r.start()
	})
	defer time.AfterFunc(readPatience, next).Stop()
	defer next()

	var configs []*plan.Config
	for _, e := range asked {
		configs = append(configs, e.Configs...)
	}
	readings := r.manager.read(configs)
	for _, e := range asked {
		r.manager.post(supervise.FilesRead{ID: e.ID, Readings: readings[:len(e.Configs)]})
		readings = readings[len(e.Configs):]
	}
}

// read reads the files of configs afresh, and lets status see the result too.
func (m *Manager) read(configs []*plan.Config) []supervise.Reading {
	var withFiles []*plan.Config
	for _, config := range configs {
		if config.HasFiles() {
			withFiles = append(withFiles, config)
		}
	}
	effectives, errs := m.opts.Files.ReadAll(withFiles)
	readings := make([]supervise.Reading, len(configs))
	for i, config := range configs {
		r := supervise.Reading{Config: config, Created: exists(config.Creates)}
		if config.HasFiles() {
			r.Effective, effectives = effectives[0], effectives[1:]
			r.Err, errs = errs[0], errs[1:]
		} else {
			r.Effective = config.With(plan.Files{})
		}
		readings[i] = r
	}
	if len(withFiles) > 0 {
		m.planMu.Lock()
		defer m.planMu.Unlock()
		m.post(supervise.FilesChanged{Readings: m.cached(withFiles)})
	}
	return readings
}

// cached returns the last readings of configs. The caller holds planMu until it has posted them.
func (m *Manager) cached(configs []*plan.Config) []supervise.Reading {
	readings := make([]supervise.Reading, len(configs))
	for i, config := range configs {
		effective, err := m.opts.Files.Cached(config)
		readings[i] = supervise.Reading{Config: config, Effective: effective, Err: err}
	}
	return readings
}

func exists(path string) bool {
	if path == "" {
		return false
	}
	_, err := os.Stat(path)
	return err == nil
}
