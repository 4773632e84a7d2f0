package logstate

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

// This file keeps a bad batch from blocking a target (a server that logs are forwarded to) for ever. A
// server may answer a bad batch, or one service that is over its rate limit, with the same status as it
// gives in an outage. The only way to tell the two apart is to send some other lines, which is called a
// trial here. If the trial fails too, it is an outage, and nothing is dropped. If the trial is accepted,
// the lines that still fail are dropped, and their service becomes a "suspect", whose lines get fewer
// retries until some are accepted again.

const (
	// suspiciousFailures is how many times in a row a batch must fail before the first trial.
	suspiciousFailures = 4
	// maxTrials is how many other services are tried after each failure of the batch.
	maxTrials = 3
	// maxLoneFailures is how many times a service's lines may fail on their own, after a trial was
	// accepted, before they are dropped.
	maxLoneFailures = 3
)

// stall records the failures of one batch.
type stall struct {
	began    time.Time
	failures int
	// tried has the services whose lines have already failed on their own, and so are no use for a trial.
	tried map[string]bool
}

// batchMayBeAtFault counts a failure, and reports whether the batch itself, and not an outage, may be the
// cause.
func (f *forwarder) batchMayBeAtFault(s *stall, err error) bool {
	s.failures++
	if f.to.protocol == plan.Syslog || unreachable(err) || f.endingMode() != 0 {
		return false
	}
	failsOften := s.failures >= suspiciousFailures || errors.Is(err, errNoAnswer)
	failsLong := time.Since(s.began) >= f.timings.beforeIsolating
	if f.suspectIn(f.outbox.batch) != "" {
		return true
	}
	return failsOften && failsLong
}

func (f *forwarder) isSuspect(entry servicelog.Entry) bool {
	_, is := f.suspects[entry.Service]
	return is
}

// suspectIn returns the first suspect service that wrote one of entries, or "".
func (f *forwarder) suspectIn(entries []servicelog.Entry) string {
	i := slices.IndexFunc(entries, f.isSuspect)
	if i >= 0 {
		return entries[i].Service
	}
	return ""
}

// unreachable reports whether a request failed before it was sent, in which case its content cannot be the
// cause.
func unreachable(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op != "read" && opErr.Op != "write"
}

// othersAreAccepted makes a few trials, and reports whether the server accepted one. It prefers the lines
// of other services, first from the batch and then from the feed (the queue of lines behind the batch),
// because sending those early keeps each service's lines in order. When no untried service is left, it
// sends the oldest and then the newest line in the feed.
func (f *forwarder) othersAreAccepted(s *stall) bool {
	box := f.outbox
	if s.tried == nil {
		s.tried = make(map[string]bool)
		for service := range f.suspects {
			s.tried[service] = true
		}
	}
	untried := func(service string) bool { return !s.tried[service] }
	groups := byService(box.batch)
	if len(groups) == 1 {
		s.tried[box.batch[0].Service] = true
	}
	for range maxTrials {
		i := slices.IndexFunc(groups, func(lines []servicelog.Entry) bool { return untried(lines[0].Service) })
		if i >= 0 {
			s.tried[groups[i][0].Service] = true
			if n, err := f.request(groups[i]); err == nil {
				groups[i] = groups[i][n:]
				box.batch = slices.Concat(groups...)
				return true
			}
			continue
		}
		entry, remove := box.feed.Peek(false, untried)
		if remove == nil {
			s.tried = nil
			all := func(string) bool { return true }
			return f.sendEarly(box.feed.Peek(false, all)) || f.sendEarly(box.feed.Peek(true, all))
		}
		s.tried[entry.Service] = true
		if f.sendEarly(entry, remove) {
			return true
		}
	}
	return false
}

// sendEarly sends, out of turn, a line that is still in the feed, and reports whether it was accepted. Only
// then is the line removed from the feed. remove is nil if the feed had no line to offer.
func (f *forwarder) sendEarly(entry servicelog.Entry, remove func()) bool {
	if remove == nil {
		return false
	}
	_, err := f.request([]servicelog.Entry{entry})
	if err == nil {
		remove()
	}
	return err == nil
}

// dropFailingServices sends each service's part of the batch on its own, and drops the parts that keep
// failing. If the target becomes unreachable or the forwarder is stopped, the unsent lines stay in the
// batch.
func (f *forwarder) dropFailingServices() {
	box := f.outbox
	for round := 1; len(box.batch) > 0; round++ {
		groups := byService(box.batch)
		for i, lines := range groups {
			var err error
			groups[i], err = f.send(lines)
			if unreachable(err) || f.endingMode() != 0 {
				box.batch = slices.Concat(groups...)
				return
			}
			isLastTry := round == maxLoneFailures || f.isSuspect(lines[0]) || errors.Is(err, errNoAnswer)
			if err != nil && isLastTry {
				f.health.dropped(groups[i], &refusal{cause: fmt.Errorf("%w, while other lines were accepted", err)})
				groups[i] = nil
				if !f.isSuspect(lines[0]) {
					// Any Retry-After was meant for this service alone, so the others need not wait.
					f.suspects[lines[0].Service] = f.retryAt
					f.retryAt = time.Time{}
				}
			}
		}
		box.batch = slices.Concat(groups...)
		if len(box.batch) > 0 {
			f.pause(jittered(time.Duration(round) * f.timings.firstRetry))
		}
	}
}
