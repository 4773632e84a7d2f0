package proxy

import (
	"math"
	"sync"
	"time"
)

// halfLife is the age at which a reply counts half towards the recent share of errors.
const halfLife = 30 * time.Second

// outcome is how a request counts for or against its server.
type outcome uint8

const (
	// notCounted is for a request whose client hung up first.
	notCounted outcome = iota
	succeeded
	// failed is a reply with a 5xx status, or one that the server cut off.
	failed
)

// Count is a number of replies, and how many of them were errors.
type Count struct{ Replies, Errors int }

// Meter counts the HTTP replies of one process. Its zero value is ready to use.
type Meter struct {
	mu sync.Mutex
	// recentReplies and recentErrors are weighted by age. They were last aged at agedAt.
	recentReplies, recentErrors float64
	agedAt                      time.Time
	watched                     Count
	onError                     func()
}

func (m *Meter) count(result outcome) {
	if result == notCounted {
		return
	}
	m.mu.Lock()
	// The counts age only when a reply comes, so a server that has been idle keeps its last share.
	if age := time.Since(m.agedAt); age > time.Second {
		weight := math.Exp2(-float64(age) / float64(halfLife))
		m.recentReplies *= weight
		m.recentErrors *= weight
		m.agedAt = time.Now()
	}
	m.recentReplies++
	m.watched.Replies++
	var onError func()
	if result == failed {
		m.recentErrors++
		m.watched.Errors++
		onError = m.onError
	}
	m.mu.Unlock()
	if onError != nil {
		onError()
	}
}

// RecentShare returns the share of errors among the recent replies, from 0 to 1. It is 0 if there have been none.
func (m *Meter) RecentShare() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recentErrors / max(m.recentReplies, 1)
}

// RecentReplies returns how many replies RecentShare rests on, with older ones counting less.
func (m *Meter) RecentReplies() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recentReplies
}

// Watch begins a new Count, and has onError called after each further error, unless it is nil. onError must not block.
func (m *Meter) Watch(onError func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched = Count{}
	m.onError = onError
}

// Watched returns the Count since the last call of Watch.
func (m *Meter) Watched() Count {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watched
}
