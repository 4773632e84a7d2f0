package client

import (
	"context"
	"errors"
	"net/http"
)

// Error is the daemon's refusal of a request, or of one path in a request
// about files.
type Error struct {
	Message string    `json:"message"`
	Kind    ErrorKind `json:"kind,omitempty"`
	// StatusCode is the reply's HTTP status. It is zero for a single path.
	StatusCode int `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// ErrorKind classes an [Error]. Most errors have none.
type ErrorKind string

// The kinds of error.
const (
	ErrorKindLoginRequired     ErrorKind = "login-required"
	ErrorKindNoDefaultServices ErrorKind = "no-default-services"
	ErrorKindNotFound          ErrorKind = "not-found"
	ErrorKindPermissionDenied  ErrorKind = "permission-denied"
	ErrorKindGenericFileError  ErrorKind = "generic-file-error"
)

// ConnectionError reports a daemon that could not be reached, or that went
// away in the middle of a reply.
type ConnectionError struct{ Err error }

func (e *ConnectionError) Error() string { return "cannot communicate with server: " + e.Err.Error() }

func (e *ConnectionError) Unwrap() error { return e.Err }

// connectionError blames the connection for err, unless the caller gave up.
func connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &ConnectionError{err}
}

// UnsupportedError reports a daemon, such as upstream's, that lacks a feature.
// The request changed nothing. It matches [errors.ErrUnsupported].
type UnsupportedError struct{ Feature string }

func (e *UnsupportedError) Error() string {
	return "this daemon does not support " + e.Feature + " (it lacks the feature; is it upstream Pebble?)"
}

func (e *UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// needs turns a daemon's ignorance of a route into an [*UnsupportedError].
func needs(feature string, err error) error {
	if hasStatus(err, http.StatusNotFound) || hasStatus(err, http.StatusMethodNotAllowed) {
		return &UnsupportedError{feature}
	}
	return err
}

func hasStatus(err error, statusCode int) bool {
	refused, ok := errors.AsType[*Error](err)
	return ok && refused.StatusCode == statusCode
}

// ChangeFailedError reports a change that ended other than in [ChangeDone].
type ChangeFailedError struct{ Change Change }

func (e *ChangeFailedError) Error() string {
	if e.Change.Err != "" {
		return e.Change.Err
	}
	return "change " + e.Change.ID + " did not finish: its status is " + string(e.Change.Status)
}
