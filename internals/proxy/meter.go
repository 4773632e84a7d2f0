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

// Recent is a Count in which each reply is weighted by its age.
type Recent struct {
	Replies, Errors float64
	agedAt          time.Time
}

// Share returns the share of errors, from 0 to 1. It is 0 if there have been no replies.
func (r Recent) Share() float64 { return r.Errors / max(r.Replies, 1) }

func (r *Recent) add(result outcome, now time.Time) {
	// The counts age only when a reply comes, so a server that has been idle keeps its last share.
	if age := now.Sub(r.agedAt); age > time.Second {
		weight := math.Exp2(-float64(age) / float64(halfLife))
		*r = Recent{r.Replies * weight, r.Errors * weight, now}
	}
	r.Replies++
	if result == failed {
		r.Errors++
	}
}

// Meter counts the HTTP replies of one process. Its zero value is ready to use.
type Meter struct {
	mu sync.Mutex
	// recent leaves out the replies that come before pausedUntil.
	recent      Recent
	pausedUntil time.Time
	// watched counts the replies to the requests that were sent since watchedFrom.
	watched     Count
	watchedFrom time.Time
	onError     func()
}

// count records how a request has ended that was sent to the server at a time.
func (m *Meter) count(result outcome, sentAt time.Time) {
	if result == notCounted {
		return
	}
	m.mu.Lock()
	if now := time.Now(); !now.Before(m.pausedUntil) {
		m.recent.add(result, now)
	}
	var onError func()
	// A request that was already open at a reload says nothing of the new config.
	if !sentAt.Before(m.watchedFrom) {
		m.watched.Replies++
		if result == failed {
			m.watched.Errors++
			onError = m.onError
		}
	}
	m.mu.Unlock()
	if onError != nil {
		onError()
	}
}

// Recent returns what the process has lately replied.
func (m *Meter) Recent() Recent {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.recent
}

// SetRecent replaces the recent replies, when they were those of a config that the process no longer has.
func (m *Meter) SetRecent(recent Recent) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recent = recent
}

// PauseRecent leaves replies out of Recent for a while. It is for a reload, during which a reply may come from either
// of two configs.
func (m *Meter) PauseRecent(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pausedUntil = time.Now().Add(d)
}

// Watch begins a new Count, and has onError called after each further error, unless it is nil. onError must not block.
func (m *Meter) Watch(onError func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watched = Count{}
	m.watchedFrom = time.Now()
	m.onError = onError
}

// Watched returns the Count since the last call of Watch.
func (m *Meter) Watched() Count {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watched
}
