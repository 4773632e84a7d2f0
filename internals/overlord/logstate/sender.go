package logstate

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

// destination is where the lines of one of the plan's log targets go, and how. A change to any field needs
// a new forwarder, the goroutine that sends those lines.
type destination struct {
	protocol plan.LogTargetType
	location string
	caFile   string
	insecure bool
}

// sender speaks one log protocol. Its errors never hold the user or the query of a location, which may be
// secret.
type sender interface {
	// send returns how many of the first entries are done with. Those were delivered or, if the error is a
	// *refusal, refused. The rest are still to be sent.
	send(ctx context.Context, entries []servicelog.Entry, labels *labeller) (int, error)
	close()
}

func newSender(to destination, userAgent string) sender {
	switch to.protocol {
	case plan.Syslog:
		return newSyslogSender(to.location)
	case plan.OpenTelemetry:
		return newHTTPSender(to, otlp(), userAgent)
	default:
		return newHTTPSender(to, loki(), userAgent)
	}
}

// refusal is the error for lines that the server has rejected for good, so that the same request must not
// be retried.
type refusal struct {
	cause error
	// rejected is how many lines the server rejected, if it gave a number and kept the rest. Otherwise it
	// is 0.
	rejected int
}

func (r *refusal) Error() string { return r.cause.Error() }
func (r *refusal) Unwrap() error { return r.cause }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused
}

// withoutOwnPort removes the local address from a network error, and turns any timeout into errNoAnswer.
// Each connection has a new local port, so the same failure would otherwise look new, and be logged, at
// every attempt.
func withoutOwnPort(err error) error {
	timedOut := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
	if timedOut || errors.Is(err, context.Canceled) {
		return errNoAnswer
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return &net.OpError{Op: opErr.Op, Net: opErr.Net, Addr: opErr.Addr, Err: opErr.Err}
	}
	return err
}

// labeller gives each service its labels for one target.
type labeller struct {
	// templates are the target's labels, whose values may refer to variables such as $OWNER.
	templates map[string]string
	configs   map[string]*plan.Config
}

// of returns a service's labels, expanded with the environment that the plan declares for the service.
func (l *labeller) of(service string) map[string]string {
	var env map[string]string
	config := l.configs[service]
	if config != nil {
		env = config.Env
	}
	labels := make(map[string]string, len(l.templates)+1)
	for key, template := range l.templates {
		labels[key] = os.Expand(template, func(name string) string { return env[name] })
	}
	return labels
}
