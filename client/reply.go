// This file has the envelope around every JSON reply, the errors that a call can return, and the code
// that decodes them.

package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Envelope wraps every JSON reply. R is the type of its result, which is
// [Error] when Type is [ReplyError].
type Envelope[R any] struct {
	Type       ReplyType `json:"type"`
	StatusCode int       `json:"status-code"`
	Status     string    `json:"status"`
	// Change is the id of the [Change] that an async request began.
	Change string `json:"change,omitempty"`
	// Result is absent only from the replies to changes of identities, and to pairing.
	Result R `json:"result,omitzero"`
	// LatestWarning is when the daemon last raised a warning. It is zero if there has been no warning.
	LatestWarning time.Time `json:"latest-warning,omitzero"`
	// Unsaved is set only in a reply to a change of the layers. See [LayersResult].
	Unsaved string `json:"unsaved,omitempty"`
}

// ReplyType says how to read an [Envelope]. Clients must use it instead of the
// HTTP status, because an unhealthy daemon answers 502 with a sync reply.
type ReplyType string

// The types of reply.
const (
	ReplySync  ReplyType = "sync"
	ReplyAsync ReplyType = "async"
	ReplyError ReplyType = "error"
)

// Error is the daemon's refusal of a request, or of one path in a request
// about files.
type Error struct {
	Message string    `json:"message"`
	Kind    ErrorKind `json:"kind,omitempty"`
	// StatusCode is the reply's HTTP status. It is zero in the error for one path of a request about files.
	StatusCode int `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// ErrorKind classifies an [Error]. Most errors have no kind.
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

// connectionError wraps err in a [*ConnectionError]. If ctx has ended, that is the real cause, and is returned instead.
func connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &ConnectionError{err}
}

// UnsupportedError reports a daemon, such as upstream Pebble's, that lacks a feature. The request
// changed nothing. It matches [errors.ErrUnsupported].
type UnsupportedError struct{ Feature string }

func (e *UnsupportedError) Error() string {
	return "this daemon does not support " + e.Feature + " (it lacks the feature; is it upstream Pebble?)"
}

func (e *UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// needs turns the 404 or 405 of a daemon that lacks a route into an [*UnsupportedError] that names the feature.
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

// Duration is a [time.Duration] that travels as text, such as "1h30m0s".
// An empty string is zero.
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*d = 0
		return nil
	}
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return fmt.Errorf("invalid duration %q", text)
	}
	*d = Duration(parsed)
	return nil
}

// decode reads an envelope, and decodes its result into result. An envelope of type error is returned as an [*Error].
func (c *Client) decode(ctx context.Context, statusCode int, body io.Reader, result any) (Envelope[any], error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return Envelope[any]{}, connectionError(ctx, err)
	}
	// The result in an error reply may not fit the type of result. Unmarshal then fails, but still fills in reply.Type.
	reply := Envelope[any]{Result: result}
	err = json.Unmarshal(data, &reply)
	switch {
	case reply.Type != ReplySync && reply.Type != ReplyAsync:
		return Envelope[any]{}, decodeError(statusCode, data)
	case err != nil:
		return Envelope[any]{}, fmt.Errorf("cannot decode reply: %w", err)
	}
	c.latestWarning.Store(new(reply.LatestWarning))
	return reply, nil
}

// decodeError makes an [*Error] of a reply, which may be from a proxy rather
// than the daemon.
func decodeError(statusCode int, data []byte) error {
	var reply Envelope[Error]
	if json.Unmarshal(data, &reply) != nil || reply.Result.Message == "" {
		reply.Result.Message = fmt.Sprintf("unexpected reply from server: %d %s",
			statusCode, http.StatusText(statusCode))
	}
	reply.Result.StatusCode = statusCode
	return &reply.Result
}

// refusal consumes a response that failed, and returns its error.
func refusal(resp *http.Response) error {
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return &ConnectionError{err}
	}
	return decodeError(resp.StatusCode, data)
}
