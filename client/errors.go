package client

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
