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

// warningGap is the least time between two warnings of lines dropped for one cause.
const warningGap = time.Minute

var errNoAnswer = errors.New("it does not answer")

// health follows a target's attempts. It logs each new kind of failure once,
// and reports one that lasts.
type health struct {
	Options
	target      string
	reportAfter time.Duration

	mu       sync.Mutex
	outage   *time.Timer // runs from the first attempt since the last success
	cause    error
	logged   string // the cause that the log has last been told
	reported bool
	refusing time.Time // since the first refusal after the last success
	lost     int
	warned   map[string]time.Time // by cause
}

// trying notes the start of an attempt, as one that hangs is a failure too.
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
			h.degrade(cmp.Or(h.cause, errNoAnswer))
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

// failed leaves a failure that was expected out of the log, unless it lasts.
func (h *health) failed(err error, expected bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cause = err; !expected {
		h.logOnce(err)
	}
}

func (h *health) logOnce(err error) {
	if h.logged != err.Error() {
		h.logged = err.Error()
		h.Log.Printf("Cannot send logs to target %q: %v", h.target, err)
		h.quote(err)
	}
}

// dropped warns of lines that will not be sent again. That is an event, and no
// lasting failure, unless the target goes on refusing and accepts nothing.
func (h *health) dropped(entries []servicelog.Entry, why *refusal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lost := cmp.Or(why.rejected, len(entries))
	h.lost += lost
	if cause := why.Error(); time.Since(h.warned[cause]) >= warningGap {
		h.warned[cause] = time.Now()
		whose := "several services"
		if service := soleService(entries); service != "" {
			whose = fmt.Sprintf("service %q", service)
		}
		message := fmt.Sprintf("log target %q did not take lines of %s, so they were dropped: %s", h.target, whose, cause)
		h.Warn(message)
		h.Log.Printf("Warning: %s (%d now, %d in all)", message, lost, h.lost)
		h.quote(why)
	}
	switch since := cmp.Or(h.refusing, time.Now()); {
	case lost < len(entries):
		h.reset()
	case time.Since(since) < h.reportAfter:
		h.reset()
		h.refusing = since
	default:
		h.endOutage()
		h.degrade(fmt.Errorf("%w, so lines were dropped", why))
	}
}

// quote logs a server's reply only for debugging: it may hold labels, and so the environment.
func (h *health) quote(err error) {
	if r, ok := errors.AsType[*reply](err); ok && r.body != "" {
		h.Log.Debugf("Target %q said: %s", h.target, r.excerpt())
	}
}

func (h *health) degrade(cause error) {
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

func (h *health) reset() {
	h.endOutage()
	if h.reported {
		h.Report(h.target, nil)
	}
	h.logged = ""
	h.reported = false
	h.refusing = time.Time{}
}
