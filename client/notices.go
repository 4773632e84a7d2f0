package client

import (
	"time"
)

// Notice records an event, and how often it has occurred. It is identified by
// its owner, type and key.
type Notice struct {
	ID string `json:"id"`
	// UserID is the owner, or nil for a public notice.
	UserID        *uint32    `json:"user-id"`
	Type          NoticeType `json:"type"`
	Key           string     `json:"key"`
	FirstOccurred time.Time  `json:"first-occurred"`
	LastOccurred  time.Time  `json:"last-occurred"`
	// LastRepeated is the last occurrence that RepeatAfter did not hold back.
	LastRepeated time.Time         `json:"last-repeated"`
	Occurrences  int               `json:"occurrences"`
	LastData     map[string]string `json:"last-data,omitempty"`
	RepeatAfter  Duration          `json:"repeat-after,omitempty"`
	ExpireAfter  Duration          `json:"expire-after,omitempty"`
}

// NoticeType says who raised a notice, and what its key means.
type NoticeType string

// The types of notice.
const (
	NoticeChangeUpdate NoticeType = "change-update" // the key is a change's id
	NoticeCustom       NoticeType = "custom"        // the key is like "example.com/path"
	NoticeWarning      NoticeType = "warning"       // the key is the message
)

// NoticeRequest is the body of POST /v1/notices.
type NoticeRequest struct {
	Action      NoticeAction      `json:"action"`
	Type        NoticeType        `json:"type"`
	Key         string            `json:"key"`
	Data        map[string]string `json:"data,omitempty"`
	RepeatAfter Duration          `json:"repeat-after,omitempty"`
}

// NoticeAction is what a [NoticeRequest] asks for.
type NoticeAction string

// NoticeActionAdd is the only action on notices.
const NoticeActionAdd NoticeAction = "add"

// NoticeResult answers a [NoticeRequest].
type NoticeResult struct {
	ID string `json:"id"`
}
