package servstate

import "sync"

// worker runs functions one at a time, in order. It has a goroutine only while
// it has work, and never blocks the caller.
type worker struct {
	mu      sync.Mutex
	pending []func()
	busy    bool
}

func (w *worker) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, f)
	if !w.busy {
		w.busy = true
		go w.run()
	}
}

func (w *worker) run() {
	for {
		w.mu.Lock()
		batch := w.pending
		w.pending = nil
		w.busy = len(batch) > 0
		w.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, f := range batch {
			f()
		}
	}
}

// flush returns once every function that was queued before the call has run.
func (w *worker) flush() {
	done := make(chan struct{})
	w.do(func() { close(done) })
	<-done
}
