package sockets

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// minSampleGap limits how often the kernel is asked to list a queue, as that takes time in
	// proportion to the connections of a busy server, and anyone may ask for the status.
	minSampleGap = 200 * time.Millisecond
	// maxBlindGap is how far apart two samples may be and still show that a queue has not
	// moved, where the kernel will not say who is in it.
	maxBlindGap = 2 * time.Second
)

// queueSample is a listening socket's queue of connections, at one moment.
type queueSample struct {
	// length counts the connections in the queue. It is 0 if the kernel will not list them.
	length int
	// clients identifies those whose client is still there, oldest first.
	clients []uint64
	// unservedFor is how long nothing is known to have been accepted, or 0.
	unservedFor time.Duration
}

// departed counts the connections that stay in the queue although their client has given up.
func (q queueSample) departed() int { return q.length - len(q.clients) }

// hasMovedSince reports whether a connection has been accepted between two samples. The length
// alone does not tell, as a server that is merely saturated has a queue that never shortens.
func (q queueSample) hasMovedSince(old queueSample) bool {
	if q.length < old.length || q.departed() < old.departed() {
		return true
	}
	oldestHasGone := len(old.clients) > 0 && !slices.Contains(q.clients, old.clients[0])
	return oldestHasGone && q.departed() == old.departed()
}

// queueWatch is what has been seen of a socket's queue. Its zero value is an empty queue.
type queueWatch struct {
	last      queueSample
	sampledAt time.Time
	// stillSince is the time since which the queue has had clients, and has not moved.
	stillSince time.Time
}

// UnservedSince returns the time since which clients have waited on the socket while no
// process has accepted one, as far as this call and earlier ones have seen. It returns the
// zero time if no client waits.
func (s *Held) UnservedSince(now time.Time) time.Time {
	w := &s.queue
	if s.lost || s.events()&unix.POLLIN == 0 {
		*w = queueWatch{}
	} else if now.Sub(w.sampledAt) >= minSampleGap {
		w.observe(s.sampleQueue(), now)
	}
	return w.stillSince
}

// observe takes in a sample of a queue that is not empty.
func (w *queueWatch) observe(sample queueSample, now time.Time) {
	mayHaveMovedUnseen := sample.length == 0 && now.Sub(w.sampledAt) > maxBlindGap
	switch {
	case w.stillSince.IsZero():
		w.stillSince = now.Add(-sample.unservedFor)
	case mayHaveMovedUnseen, sample.hasMovedSince(w.last):
		w.stillSince = now.Add(-min(sample.unservedFor, now.Sub(w.sampledAt)))
	}
	w.last = sample
	w.sampledAt = now
}
