package servstate

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

// memoryPause is the time between two samples. The manual states it, so update that if it changes.
const memoryPause = 3 * time.Second

// memoryWatch samples the memory of the processes that have a "memory-limit". It has no timer while there are none.
type memoryWatch struct {
	manager *Manager

	mu      sync.Mutex
	watched map[*process.Process]*watchedMemory
	// isSampling means that the timer is set, or that a sample is being taken.
	isSampling bool
}

// watchedMemory is one process that is sampled.
type watchedMemory struct {
	id    supervise.ProcessID
	limit int64
	// wasOver means that the last sample was above the limit. Only the goroutine that samples uses it.
	wasOver bool
}

// set begins to sample a child, or ceases to if the limit is 0.
func (w *memoryWatch) set(c *child, limit int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if limit == 0 {
		delete(w.watched, c.process)
		return
	}
	if w.watched == nil {
		w.watched = make(map[*process.Process]*watchedMemory)
	}
	w.watched[c.process] = &watchedMemory{id: c.id, limit: limit}
	if !w.isSampling {
		w.isSampling = true
		time.AfterFunc(memoryPause, w.sample)
	}
}

// sample measures every watched process with one listing of /proc, and sets the timer for the next sample.
func (w *memoryWatch) sample() {
	w.mu.Lock()
	watched := maps.Clone(w.watched)
	w.isSampling = len(watched) > 0
	w.mu.Unlock()
	if len(watched) == 0 {
		return
	}
	for root, pids := range process.DescendantsOf(slices.Collect(maps.Keys(watched))...) {
		one, used := watched[root], w.manager.opts.Memory(pids)
		isOver := used > one.limit
		if isOver || one.wasOver {
			w.manager.post(supervise.MemorySeen{Process: one.id, Bytes: used})
		}
		one.wasOver = isOver
	}
	time.AfterFunc(memoryPause, w.sample)
}
