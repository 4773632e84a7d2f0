package client

import (
	"time"
)

// Envelope wraps every JSON reply. R is the type of its result, which is
// [Error] when Type is [ReplyError].
type Envelope[R any] struct {
	Type       ReplyType `json:"type"`
	StatusCode int       `json:"status-code"`
	Status     string    `json:"status"`
	// Change is the id of the change that an async request began.
	Change string `json:"change,omitempty"`
	// Result is absent only from the replies to changes of identities, and to pairing.
	Result R `json:"result,omitzero"`
	// LatestWarning is when a warning was last repeated, if there is one.
	LatestWarning time.Time `json:"latest-warning,omitzero"`
}

// ReplyType says how to read an [Envelope]. Clients go by it rather than by
// the HTTP status: an unhealthy daemon answers 502 with a sync reply.
type ReplyType string

// The types of reply.
const (
	ReplySync  ReplyType = "sync"
	ReplyAsync ReplyType = "async"
	ReplyError ReplyType = "error"
)
