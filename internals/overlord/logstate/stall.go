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

// A server may answer a bad batch, or one service over its rate limit, just as it
// answers in an outage. Only other lines can tell the two apart. If they fail too,
// nothing is lost. If they are accepted, what still fails is given up.

const (
	// suspiciousFailures in a row come before other lines go out of turn.
	suspiciousFailures = 4
	// maxTrials is how many other services are tried after one failure.
	maxTrials = 3
	// maxLoneFailures is how often lines may fail once others were accepted.
	maxLoneFailures = 3
)

// stall is the failures of one batch.
type stall struct {
	began    time.Time
	failures int
	tried    map[string]bool // services whose lines have failed alone
}

// batchMayBeAtFault counts a failure, and reports whether the batch itself, and not an outage, may be the cause.
func (f *forwarder) batchMayBeAtFault(s *stall, err error) bool {
	s.failures++
	if f.to.protocol == plan.Syslog || unreachable(err) || f.endingMode() != 0 {
		return false
	}
	failsOften := s.failures >= suspiciousFailures || errors.Is(err, errNoAnswer)
	failsLong := time.Since(s.began) >= f.timings.beforeIsolating
	return f.suspectIn(f.outbox.batch) != "" || failsOften && failsLong
}

func (f *forwarder) isSuspect(entry servicelog.Entry) bool {
	_, is := f.suspects[entry.Service]
	return is
}

// suspectIn returns the first suspect that wrote one of entries, or "".
func (f *forwarder) suspectIn(entries []servicelog.Entry) string {
	if i := slices.IndexFunc(entries, f.isSuspect); i >= 0 {
		return entries[i].Service
	}
	return ""
}

// unreachable reports whether the server cannot have seen what was sent.
func unreachable(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op != "read" && opErr.Op != "write"
}

// othersAreAccepted tries a few other lines. Those of other services come first,
// as they disturb no order.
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
		if i := slices.IndexFunc(groups, func(lines []servicelog.Entry) bool { return untried(lines[0].Service) }); i >= 0 {
			s.tried[groups[i][0].Service] = true
			if n, err := f.request(groups[i]); err == nil {
				groups[i] = groups[i][n:]
				box.batch = slices.Concat(groups...)
				return true
			}
		} else if entry, remove := box.feed.Peek(false, untried); remove != nil {
			s.tried[entry.Service] = true
			if f.sendEarly(entry, remove) {
				return true
			}
		} else {
			s.tried = nil
			all := func(string) bool { return true }
			return f.sendEarly(box.feed.Peek(false, all)) || f.sendEarly(box.feed.Peek(true, all))
		}
	}
	return false
}

// sendEarly sends a line that is still in the feed, and stays there unless it is accepted.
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

// dropFailingServices sends each service's part of the batch alone, and gives up those that
// keep failing. It leaves the rest if the target goes down after all.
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
			if service := lines[0].Service; err != nil && isLastTry {
				f.health.dropped(groups[i], &refusal{cause: fmt.Errorf("%w, while other lines were accepted", err)})
				groups[i] = nil
				if !f.isSuspect(lines[0]) {
					f.suspects[service] = f.retryAt // the Retry-After was for this service alone
					f.retryAt = time.Time{}
				}
			}
		}
		if box.batch = slices.Concat(groups...); len(box.batch) > 0 {
			f.pause(jittered(time.Duration(round) * f.timings.firstRetry))
		}
	}
}
