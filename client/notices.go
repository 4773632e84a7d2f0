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
	// LastRepeated is when the notice last woke the clients that wait for it. An occurrence that comes within
	// RepeatAfter of that time is counted, but is not a repeat.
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
	// NoticeChangeUpdate says that a change was made or has a new status. Its key is the change's id.
	NoticeChangeUpdate NoticeType = "change-update"
	// NoticeCustom is raised by a client, or for a service. Its key is like "example.com/path".
	NoticeCustom NoticeType = "custom"
	// NoticeWarning is a warning from the daemon. Its key is the message.
	NoticeWarning NoticeType = "warning"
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
// id. Clients that wait for the notice are woken only if repeatAfter has passed
// since it was last repeated.
func (c *Client) Notify(
	ctx context.Context, key string, data map[string]string, repeatAfter time.Duration,
) (id string, err error) {
	req := NoticeRequest{NoticeActionAdd, NoticeCustom, key, data, Duration(repeatAfter)}
	result, err := post[NoticeResult](ctx, c, "/v1/notices", req)
	return result.ID, err
}

// NoticeFilter picks notices. Its zero value picks the public notices and the
// caller's own.
type NoticeFilter struct {
	Types []NoticeType
	Keys  []string
	// After keeps only the notices that were last repeated strictly later than this time.
	After time.Time
	// UserID picks that user's notices instead of the caller's, and AllUsers picks
	// everyone's. Only admins may set either.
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
