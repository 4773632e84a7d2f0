package servstate

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/pathguard"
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

	readFiles := r.manager.opts.Files.NewReader()
	pathguard.Each(asked, func(_ int, e supervise.ReadFiles) {
		r.manager.post(supervise.FilesRead{ID: e.ID, Readings: r.manager.read(readFiles, e.Configs)})
	})
}

// read reads the files of configs afresh, and lets status see the result too.
func (m *Manager) read(
	readFiles func(*plan.Config) (*plan.Effective, error), configs []*plan.Config,
) []supervise.Reading {
	readings := make([]supervise.Reading, len(configs))
	pathguard.Each(configs, func(i int, config *plan.Config) {
		r := supervise.Reading{Config: config}
		r.Created, r.Err = exists(config.Creates)
		switch {
		case r.Err != nil:
		case config.HasFiles():
			r.Effective, r.Err = readFiles(config)
		default:
			r.Effective = config.With(plan.Files{})
		}
		readings[i] = r
	})
	withFiles := slices.DeleteFunc(slices.Clone(configs), func(config *plan.Config) bool { return !config.HasFiles() })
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

// exists reports whether a job's "creates" path, which may be "", is there. Its only error is that the path hangs.
func exists(path string) (bool, error) {
	if path == "" {
		return false, nil
	}
	return pathguard.Do(context.Background(), "creates\x00"+path, func(visit func(string)) (bool, error) {
		visit(path)
		_, err := os.Stat(path)
		return err == nil, nil
	})
}
