// This file caps what callers who are not admins can make the daemon hold. By default any local user may read from
// the API, and a daemon that runs out of memory takes its container down. docs/guarantees.md states each cap.
//
// There are two kinds of cap:
//
//   - A dropList caps things that already take memory by the time that the daemon learns of them, such as connections
//     and the requests that arrive on them. A newcomer is always let in, and the oldest member is disconnected
//     instead, so a flood cannot keep a health probe out.
//   - A semaphore caps work that has not begun, such as building and sending a reply. A request over the cap waits its
//     turn. slots.go has the rules for when a request takes a slot.

package daemon

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The caps on connections.
const (
	// maxUnauthenticated is for connections that have not been admitted as an admin or as a caller who matches
	// a stored identity.
	maxUnauthenticated = 512
	// maxNonAdmins is for the connections of declared identities that are not admins.
	maxNonAdmins = 256
	// maxStreams is for the HTTP/2 requests in progress on all connections together. Each takes about as much memory
	// as a connection does.
	maxStreams = 512
	// maxWritingFollowers is for the followers of logs to which a write has been blocked for followerGrace. New output
	// queues up for such a follower, to about 1 MiB. Any other follower does not count, as one burst of output has
	// all of them writing at once.
	maxWritingFollowers = 32
	followerGrace       = 250 * time.Millisecond
)

// The caps on requests, by size. Once parsed, a byte of headers, query or certificate can take 32 bytes of memory.
const (
	// smallRequestBytes is enough for an ordinary request. Only the caps on connections apply to such a request.
	smallRequestBytes = 1 << 10
	// mediumRequestBytes is enough for a TLS handshake, or for a notice of the largest size.
	mediumRequestBytes = 6 << 10
	maxMediumRequests  = 256
	maxLargeRequests   = 12
)

// The caps on replies, by the memory that a reply keeps while its client reads it.
const (
	// smallReplyBytes is enough for most replies. A small reply needs no slot, so it never waits for a slow reader.
	smallReplyBytes  = 32 << 10
	mediumReplyBytes = 512 << 10
	maxMediumReplies = 64
	maxLargeReplies  = 2
	// maxLogReaders is for the requests that are reading past output, each of which holds up to 1 MiB of it.
	// Those that ask only for the last few lines have as many places again, so that they wait for no long download.
	maxLogReaders = 16
	maxTailLines  = 100
	// stallGrace is how long a write may block before its client counts as stalled. A stalled client is dropped only
	// if another request is waiting for its slot.
	stallGrace = time.Second
)

// The caps on work that does not wait for the client.
const (
	// maxBuilding is for replies that are being built. The size of a reply is known only afterwards.
	maxBuilding = 2
	// maxPosting is for new notices that are being decoded and saved.
	maxPosting = 1
	// maxHashing is for passwords that are being checked. The identity manager has a queue of its own, but a request
	// would stay in that queue even after its connection was dropped.
	maxHashing = 4
)

// limits holds the state of every cap. Each field is named after its constant above.
type limits struct {
	unauthenticated, nonAdmins    dropList
	streams, writingFollowers     dropList
	mediumRequests, largeRequests dropList
	// allConnections includes those of admins. It keeps half of the daemon's descriptors free for the services.
	allConnections dropList

	// largeConnections has as many slots as largeRequests has room, but a connection that was dropped from that list
	// keeps its slot until its memory is free. See conn.Read.
	largeConnections *semaphore

	mediumReplies, largeReplies *semaphore
	logReaders, tailReaders     *semaphore
	building, posting, hashing  *semaphore
}

func newLimits() *limits {
	descriptors := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors)
	return &limits{
		unauthenticated:  dropList{limit: int(min(maxUnauthenticated, descriptors.Cur/4))},
		nonAdmins:        dropList{limit: maxNonAdmins},
		streams:          dropList{limit: maxStreams},
		writingFollowers: dropList{limit: maxWritingFollowers},
		mediumRequests:   dropList{limit: maxMediumRequests},
		largeRequests:    dropList{limit: maxLargeRequests},
		allConnections:   dropList{limit: int(min(math.MaxInt32, descriptors.Cur/2))},

		largeConnections: newSemaphore(maxLargeRequests),
		mediumReplies:    newSemaphore(maxMediumReplies),
		largeReplies:     newSemaphore(maxLargeReplies),
		logReaders:       newSemaphore(maxLogReaders),
		tailReaders:      newSemaphore(maxLogReaders),
		building:         newSemaphore(maxBuilding),
		posting:          newSemaphore(maxPosting),
		hashing:          newSemaphore(maxHashing),
	}
}

// countRequest counts a client against the cap for requests of the given size.
func (l *limits) countRequest(client dropper, size int) {
	switch {
	case size > mediumRequestBytes:
		l.largeRequests.add(client)
	case size > smallRequestBytes:
		l.mediumRequests.add(client)
	}
}

// exempt takes a client out of every list that applies only to non-admins.
func (l *limits) exempt(client dropper) {
	l.unauthenticated.remove(client)
	l.nonAdmins.remove(client)
	l.streams.remove(client)
	l.mediumRequests.remove(client)
	l.largeRequests.remove(client)
}

// dropper is a connection, or a request on one. Its drop method closes the connection, and does not block.
type dropper interface{ drop() }

// dropList is a set with a limited number of members. When the set is full, adding a member drops the oldest.
type dropList struct {
	limit int

	mu sync.Mutex
	// members is in order of age, with the oldest first.
	members []dropper
}

// add does nothing if the member is already in the list.
func (l *dropList) add(member dropper) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.members, member) {
		return
	}
	l.members = append(l.members, member)
	if len(l.members) > l.limit {
		l.members[0].drop()
		l.members = slices.Delete(l.members, 0, 1)
	}
}

func (l *dropList) remove(member dropper) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.members, member); i >= 0 {
		l.members = slices.Delete(l.members, i, i+1)
	}
}

// semaphore is a counting semaphore that serves its waiters in order.
type semaphore struct {
	// taken has one element for each slot that is in use.
	taken chan struct{}
	// handover passes a slot directly from a holder whose client has stalled to a waiter. It has no buffer, so a
	// send succeeds only when some request is waiting.
	handover chan struct{}
}

func newSemaphore(slots int) *semaphore {
	return &semaphore{taken: make(chan struct{}, slots), handover: make(chan struct{})}
}

// tryAcquire takes a slot if one is free, and reports whether it did.
func (s *semaphore) tryAcquire() bool {
	select {
	case s.taken <- struct{}{}:
		return true
	default:
		return false
	}
}

// acquire waits for a slot, or until ctx ends.
func (s *semaphore) acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A free slot is preferred to a handover, which costs a client its connection.
	if s.tryAcquire() {
		return nil
	}
	select {
	case s.taken <- struct{}{}:
		return nil
	case <-s.handover:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *semaphore) release() { <-s.taken }
