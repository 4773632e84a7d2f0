package logstate

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/servicelog"
)

// warningGap is the least time between two warnings about lines that were dropped for the same cause.
const warningGap = time.Minute

var errNoAnswer = errors.New("it does not answer")

// health follows the outcome of each request to one target (a server that logs are forwarded to), and
// decides what users are told. It logs each new kind of failure once, and reports a failure in the status
// if it lasts for reportAfter.
type health struct {
	Options
	target      string
	reportAfter time.Duration

	mu sync.Mutex
	// outage fires reportAfter from the first attempt since the last success. It is nil between outages.
	outage *time.Timer
	// cause is the latest error of the outage, or nil if no attempt has ended yet.
	cause error
	// logged is the text of the error that was last logged, so that a repeat of it is not.
	logged string
	// reported is true while the status shows the target as failing.
	reported bool
	// refusingSince is the time of the first refused batch since the last success.
	refusingSince time.Time
	// lost counts all of the lines that were dropped.
	lost int
	// warned has the time of the last warning about dropped lines, by the text of its cause.
	warned map[string]time.Time
}

// trying notes the start of an attempt. The outage timer starts now, because an attempt that hangs is a
// failure too.
func (h *health) trying() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outage != nil {
		return
	}
	var outage *time.Timer
	outage = time.AfterFunc(h.reportAfter, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.outage == outage {
			h.reportFailure(cmp.Or(h.cause, errNoAnswer))
		}
	})
	h.outage = outage
}

func (h *health) succeeded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logged != "" {
		h.Log.Printf("Log target %q works again.", h.target)
	}
	h.reset()
}

// failed notes a failed attempt. An expected failure, such as that of a service whose lines have failed
// before, is logged only if the outage lasts.
func (h *health) failed(err error, expected bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause = err
	if !expected {
		h.logOnce(err)
	}
}

func (h *health) logOnce(err error) {
	if h.logged != err.Error() {
		h.logged = err.Error()
		h.Log.Printf("Cannot send logs to target %q: %v", h.target, err)
		h.logReply(err)
	}
}

// dropped warns of lines that will not be sent again. One refused batch does not change the status. The
// target is reported as failing only if it goes on refusing, and accepts nothing, for reportAfter.
func (h *health) dropped(entries []servicelog.Entry, why *refusal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lost := cmp.Or(why.rejected, len(entries))
	h.lost += lost
	cause := why.Error()
	if time.Since(h.warned[cause]) >= warningGap {
		h.warned[cause] = time.Now()
		whose := "several services"
		service := soleService(entries)
		if service != "" {
			whose = fmt.Sprintf("service %q", service)
		}
		message := fmt.Sprintf("log target %q did not take lines of %s, so they were dropped: %s",
			h.target, whose, cause)
		h.Warn(message)
		h.Log.Printf("Warning: %s (%d now, %d in all)", message, lost, h.lost)
		h.logReply(why)
	}
	since := cmp.Or(h.refusingSince, time.Now())
	switch {
	case lost < len(entries):
		// The server kept some of the lines, so it works.
		h.reset()
	case time.Since(since) < h.reportAfter:
		h.reset()
		h.refusingSince = since
	default:
		h.endOutage()
		h.reportFailure(fmt.Errorf("%w, so lines were dropped", why))
	}
}

// logReply logs the start of a server's reply, at debug level only. The reply may quote labels, whose
// values come from a service's environment and may be secret.
func (h *health) logReply(err error) {
	if r, ok := errors.AsType[*reply](err); ok && r.body != "" {
		h.Log.Debugf("Target %q said: %s", h.target, r.excerpt())
	}
}

// reportFailure shows the target as failing in the daemon's status.
func (h *health) reportFailure(cause error) {
	h.logOnce(cause)
	h.reported = true
	h.Report(h.target, fmt.Errorf("cannot send logs to target %q: %s", h.target, phrase.Concise(cause, "")))
}

func (h *health) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reset()
}

func (h *health) endOutage() {
	if h.outage != nil {
		h.outage.Stop()
	}
	h.outage = nil
	h.cause = nil
}

// reset forgets the outage, and takes the target out of the status if it was reported.
func (h *health) reset() {
	h.endOutage()
	if h.reported {
		h.Report(h.target, nil)
	}
	h.logged = ""
	h.reported = false
	h.refusingSince = time.Time{}
}
