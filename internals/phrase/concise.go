package phrase

import (
	"errors"
	"net"
	"syscall"
)

// Go words a failed connection as a chain of calls: "dial tcp 127.0.0.1:80: connect: connection refused".
// Logs and change errors keep that text, because upstream Pebble's clients match it. The status and the
// screens of a terminal show a concise wording instead, which this file makes from the error's typed parts.

// ConciseError is an error that has a second, shorter wording for people.
type ConciseError interface {
	error
	// Concise returns the shorter wording. subject is the service that the surrounding message is about, which
	// the wording may call "it". subject is "" if there is no such service.
	Concise(subject string) string
}

// Concise words err for a person who is reading about the service subject. A failed connection becomes
// "connection refused at 127.0.0.1:80", without the text of any error that wraps it. Any other error keeps
// its text, unless it is a [ConciseError].
func Concise(err error, subject string) string {
	if concise, ok := errors.AsType[ConciseError](err); ok {
		return concise.Concise(subject)
	}
	opErr, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return err.Error()
	}
	switch opErr.Op {
	case "dial", "read", "write":
		return connectionFailure(opErr)
	case "proxyconnect":
		return "cannot reach the proxy: " + Concise(opErr.Err, subject)
	}
	// crypto/tls also uses OpError, for an alert from the peer. That text is already short.
	return err.Error()
}

// connectionFailure gives the cause of a failed dial, read or write, and the peer's address.
func connectionFailure(opErr *net.OpError) string {
	if opErr.Addr == nil {
		// The name could not be resolved, and the resolver's error says which name it was.
		return opErr.Err.Error()
	}
	cause := opErr.Err
	if errno, ok := errors.AsType[syscall.Errno](cause); ok {
		cause = errno
	}
	return cause.Error() + " at " + opErr.Addr.String()
}
