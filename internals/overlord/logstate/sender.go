package logstate

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

// destination is where a target's lines go, and how.
type destination struct {
	protocol plan.LogTargetType
	location string
	caFile   string
	insecure bool
}

// sender speaks one protocol. Its errors never hold a location's user or query.
type sender interface {
	// send returns how many of the first entries are done with: delivered, or
	// if the error is a *refusal, refused. The rest are yet to be sent.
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

// refusal is the error for lines that must not be sent again as they were.
type refusal struct {
	cause error
	// rejected is how many of them, if the server said so and kept the rest.
	rejected int
}

func (r *refusal) Error() string { return r.cause.Error() }
func (r *refusal) Unwrap() error { return r.cause }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused
}

// withoutOwnPort strips a network error of its source, which would make each
// attempt's error look new.
func withoutOwnPort(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, os.ErrDeadlineExceeded) {
		return errNoAnswer
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return &net.OpError{Op: opErr.Op, Net: opErr.Net, Addr: opErr.Addr, Err: opErr.Err}
	}
	return err
}

// labeller gives each service its labels for one target.
type labeller struct {
	templates map[string]string
	configs   map[string]*plan.Config
}

// of expands the labels with the declared environment of a service.
func (l *labeller) of(service string) map[string]string {
	var env map[string]string
	if config := l.configs[service]; config != nil {
		env = config.Env
	}
	labels := make(map[string]string, len(l.templates)+1)
	for key, template := range l.templates {
		labels[key] = os.Expand(template, func(name string) string { return env[name] })
	}
	return labels
}
