package servstate

import (
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// burstTasks is how many tasks it takes to leave enough garbage to be worth returning to the
	// kernel. A task is one step of a change, which is the record of a request's work.
	burstTasks = 32
	// burstPause delays the collection until the change has been saved, and its client has read it.
	burstPause = 500 * time.Millisecond
)

// memoryTrimmer returns memory to the kernel after a burst of work. An idle daemon does not collect
// garbage, so it would otherwise hold the garbage from its start-up for minutes. With 100 services,
// that garbage is a fifth of its memory.
type memoryTrimmer struct {
	tasks int
	timer *time.Timer
}

func (t *memoryTrimmer) taskAdded() { t.tasks++ }

func (t *memoryTrimmer) changeEnded() {
	if t.tasks < burstTasks {
		return
	}
	t.tasks = 0
	if t.timer == nil {
		t.timer = time.AfterFunc(burstPause, releaseMemory)
	}
	t.timer.Reset(burstPause)
}

// releaseMemory collects twice (FreeOSMemory collects too), because the buffers in a sync.Pool
// survive one collection.
func releaseMemory() {
	runtime.GC()
	debug.FreeOSMemory()
}
