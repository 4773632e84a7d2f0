package servstate

import (
	"runtime"
	"runtime/debug"
	"time"
)

const (
	// burstTasks is how many tasks make a burst whose garbage is worth returning.
	burstTasks = 32
	// burstPause lets the change be saved, and its client read it.
	burstPause = 500 * time.Millisecond
)

// tidier returns memory to the kernel after a burst of work. An idle daemon
// does not collect, so it would hold the garbage of its start for minutes: a
// fifth of its memory with 100 services.
type tidier struct {
	tasks int
	timer *time.Timer
}

func (t *tidier) taskAdded() { t.tasks++ }

func (t *tidier) changeEnded() {
	if t.tasks < burstTasks {
		return
	}
	t.tasks = 0
	if t.timer == nil {
		t.timer = time.AfterFunc(burstPause, returnGarbage)
	}
	t.timer.Reset(burstPause)
}

// returnGarbage collects twice, as pooled buffers outlive one collection.
func returnGarbage() {
	runtime.GC()
	debug.FreeOSMemory()
}
