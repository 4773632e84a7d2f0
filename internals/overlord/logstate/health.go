package logstate

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/logger"
)

var errNoAnswer = errors.New("it does not answer")

// health follows a target's attempts. It logs each new kind of failure once,
// and reports one that lasts.
type health struct {
	target   string
	log      *logger.Logger
	report   func(target string, err error)
	patience time.Duration

	mu       sync.Mutex
	outage   *time.Timer // runs from the first attempt since the last success
	cause    error
	reported bool
}

// trying notes the start of an attempt, as one that hangs is a failure too.
func (h *health) trying() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.outage != nil {
		return
	}
	var outage *time.Timer
	outage = time.AfterFunc(h.patience, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.outage == outage {
			h.reported = true
			h.report(h.target, fmt.Errorf("cannot send logs to target %q: %w", h.target, cmp.Or(h.cause, errNoAnswer)))
		}
	})
	h.outage = outage
}

func (h *health) tried(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		if h.cause != nil {
			h.log.Printf("Log target %q works again.", h.target)
		}
		h.reset()
		return
	}
	if h.cause == nil || h.cause.Error() != err.Error() {
		h.log.Printf("Cannot send logs to target %q: %v", h.target, err)
		// A server's words may quote labels, which may hold the environment.
		if status, ok := errors.AsType[*statusError](err); ok && status.body != "" {
			h.log.Debugf("Target %q said: %s", h.target, status.body)
		}
	}
	h.cause = err
}

func (h *health) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reset()
}

func (h *health) reset() {
	if h.outage != nil {
		h.outage.Stop()
	}
	if h.reported {
		h.report(h.target, nil)
	}
	h.outage, h.cause, h.reported = nil, nil, false
}
