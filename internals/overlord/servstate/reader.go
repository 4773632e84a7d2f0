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

// maxReadWait is how long a pass of the reader waits for the previous pass, which may be hung on a
// network file system.
const maxReadWait = 500 * time.Millisecond

// reader reads services' env files and watched files for the core (supervise.Core), which does no
// I/O itself. It works in passes. The requests that arrive during one pass make up the next pass,
// so a file that several services share is read only once for all of them.
type reader struct {
	manager *Manager

	mu      sync.Mutex
	pending []supervise.ReadFiles
	busy    bool
}

// add queues a request. It is not read until start is called.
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

// pass answers some requests. It lets the next pass begin when it ends, or after maxReadWait.
func (r *reader) pass(asked []supervise.ReadFiles) {
	next := sync.OnceFunc(func() {
		r.mu.Lock()
		r.busy = false
		r.mu.Unlock()
		r.start()
	})
	defer time.AfterFunc(maxReadWait, next).Stop()
	defer next()

	readFiles := r.manager.opts.Files.NewReader()
	pathguard.Each(asked, func(_ int, e supervise.ReadFiles) {
		r.manager.post(supervise.FilesRead{ID: e.ID, Readings: r.manager.read(readFiles, e.Configs)})
	})
}

// read reads the files of configs afresh. It also posts the new contents to the core, so that the
// services' status reflects them.
func (m *Manager) read(
	readFiles func(*plan.Config) (*plan.Revision, error), configs []*plan.Config,
) []supervise.Reading {
	readings := make([]supervise.Reading, len(configs))
	pathguard.Each(configs, func(i int, config *plan.Config) {
		r := supervise.Reading{Config: config}
		r.Created, r.Err = exists(config.Creates)
		switch {
		case r.Err != nil:
		case config.HasFiles():
			r.Revision, r.Err = readFiles(config)
			m.lookForEdits(config.Name)
		default:
			r.Revision = config.With(plan.Contents{})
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

// cached returns the last readings of the configs' files. The caller must hold planMu until it has
// posted the readings.
func (m *Manager) cached(configs []*plan.Config) []supervise.Reading {
	readings := make([]supervise.Reading, len(configs))
	for i, config := range configs {
		effective, err := m.opts.Files.Cached(config)
		readings[i] = supervise.Reading{Config: config, Revision: effective, Err: err}
	}
	return readings
}

// exists reports whether a oneshot service's "creates" path exists. An empty path does not. The
// only error is that the path hangs.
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
