package proxy

import (
	"sync"
	"weak"
)

// Go collects garbage each time that the heap has grown by a share of its size. The daemon's heap is tiny, and each
// request leaves a few kB of garbage, so a busy port would spend most of its time on collections. A ballast is a large
// allocation that makes them rare. Its pages are never touched, so it costs no memory itself.
type ballast [64 << 20]byte

// theBallast is weak, so that the ballast goes when the last port in mode http has.
var theBallast struct {
	sync.Mutex
	weak.Pointer[ballast]
}

func sharedBallast() *ballast {
	theBallast.Lock()
	defer theBallast.Unlock()
	shared := theBallast.Value()
	if shared == nil {
		shared = new(ballast)
		theBallast.Pointer = weak.Make(shared)
	}
	return shared
}
