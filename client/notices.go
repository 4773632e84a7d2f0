package client

import (
	"context"
	"strconv"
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

// Notify records an occurrence of a custom notice, and returns the notice's
// id. It wakes those who wait only if repeatAfter has passed since it last did.
func (c *Client) Notify(ctx context.Context, key string, data map[string]string, repeatAfter time.Duration) (id string, err error) {
	req := NoticeRequest{NoticeActionAdd, NoticeCustom, key, data, Duration(repeatAfter)}
	result, err := post[NoticeResult](ctx, c, "/v1/notices", req)
	return result.ID, err
}

// NoticeFilter picks notices. Its zero value picks the public ones and the
// caller's own.
type NoticeFilter struct {
	Types []NoticeType
	Keys  []string
	// After keeps those last repeated strictly later.
	After time.Time
	// UserID picks that user's in place of the caller's, and AllUsers
	// everyone's. Both are for admins.
	UserID   *uint32
	AllUsers bool
	// Wait is how long to wait for a first match, if there is none yet.
	Wait time.Duration
}

// Notices lists notices in the order that they were last repeated.
func (c *Client) Notices(ctx context.Context, filter NoticeFilter) ([]Notice, error) {
	q := query{}.with("keys", filter.Keys...)
	for _, noticeType := range filter.Types {
		q.with("types", string(noticeType))
	}
	if !filter.After.IsZero() {
		q.with("after", filter.After.Format(time.RFC3339Nano))
	}
	if filter.UserID != nil {
		q.with("user-id", strconv.FormatUint(uint64(*filter.UserID), 10))
	}
	if filter.AllUsers {
		q.with("users", "all")
	}
	if filter.Wait != 0 {
		q.with("timeout", filter.Wait.String())
	}
	return get[[]Notice](ctx, c, "/v1/notices", q)
}

// Notice returns the notice with this id.
func (c *Client) Notice(ctx context.Context, id string) (Notice, error) {
	if err := checkID("notice", id); err != nil {
		return Notice{}, err
	}
	return get[Notice](ctx, c, "/v1/notices/"+id, nil)
}
