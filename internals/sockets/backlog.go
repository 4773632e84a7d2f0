package sockets

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// This file works out whether a server has stopped accepting connections from a socket that the
// daemon holds for it. It does so by comparing samples of the socket's queue.

const (
	// minSampleGap limits how often the kernel is asked to list a queue. A listing takes time in
	// proportion to the connections of a busy server, and any client of the API can cause one by
	// asking for the status.
	minSampleGap = 200 * time.Millisecond
	// maxBlindGap applies where the kernel will not list a queue, so the daemon sees only that the
	// queue is not empty. Two such samples count as one unbroken wait only if they are at most this
	// far apart.
	maxBlindGap = 2 * time.Second
)

// queueSample is a listening socket's queue of connections, at one moment.
type queueSample struct {
	// length counts the connections in the queue. It is 0 if the kernel will not list them.
	length int
	// clients identifies the connections whose client is still waiting, oldest first.
	clients []uint64
	// unservedFor is how long the server is known to have accepted nothing, or 0 if that is
	// unknown.
	unservedFor time.Duration
}

// departed counts the connections that stay in the queue although their client has given up.
func (q queueSample) departed() int { return q.length - len(q.clients) }

// hasMovedSince reports whether a connection has been accepted between two samples. The queue's
// length alone does not show this, because a saturated server keeps accepting from a queue that
// never gets shorter.
func (q queueSample) hasMovedSince(old queueSample) bool {
	if q.length < old.length || q.departed() < old.departed() {
		return true
	}
	// If the oldest client has gone, and no more clients have given up, then the oldest was
	// accepted.
	oldestHasGone := len(old.clients) > 0 && !slices.Contains(q.clients, old.clients[0])
	return oldestHasGone && q.departed() == old.departed()
}

// queueWatch is what earlier samples have shown of a socket's queue. Its zero value is an empty
// queue.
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
