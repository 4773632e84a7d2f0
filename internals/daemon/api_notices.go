// This file has the routes for notices. A notice records that an event has occurred, and how often. It is either public
// or owned by a uid, and only its owner and admins may see an owned notice.

package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/overlord/state"
)

// The limits on a new notice, in bytes.
const (
	maxNoticeKey  = 256
	maxNoticeData = 4096
	maxNoticeBody = 64 << 10
)

// noticeUser returns the caller's uid. A caller without a uid, such as one over HTTPS, cannot use notices.
func (r *request) noticeUser() (*uint32, error) {
	if r.caller.uid == nil {
		return nil, errorf(http.StatusForbidden, "notices belong to a uid, and this caller has none")
	}
	return r.caller.uid, nil
}

// notices lists the notices that match the query. Given a timeout, it first waits until at least one matches.
func (a *api) notices(r *request) (err error) {
	filter := state.NoticeFilter{Keys: r.list("keys")}
	filter.UserID, err = r.noticeOwner()
	if err != nil {
		return err
	}
	if after := r.query.Get("after"); after != "" {
		filter.After, err = time.Parse(time.RFC3339, after)
		if err != nil {
			return badRequest("after must be an RFC 3339 time, not %q", after)
		}
	}
	types := r.list("types")
	for _, known := range []client.NoticeType{client.NoticeCustom, client.NoticeChangeUpdate, client.NoticeWarning} {
		if slices.Contains(types, string(known)) {
			filter.Types = append(filter.Types, known)
		}
	}
	// A request for unknown types alone matches nothing, whereas a filter with no types would match everything.
	onlyUnknownTypes := len(types) > 0 && len(filter.Types) == 0
	wait := func(ctx context.Context) {
		if !onlyUnknownTypes {
			a.State.AwaitNotice(ctx, filter)
		}
	}
	if err := r.poll(0, wait); err != nil {
		return err
	}
	if onlyUnknownTypes {
		return r.sync([]client.Notice{})
	}
	listing := a.State.Notices(filter)
	return syncSeq(r, a.State.Listed(listing), sizeOf(listing))
}

// noticeOwner returns the uid whose notices the request asks for, or nil if it asks for everyone's.
func (r *request) noticeOwner() (*uint32, error) {
	own, err := r.noticeUser()
	if err != nil {
		return nil, err
	}
	users := r.query["users"]
	switch {
	case len(users) == 0 && !r.query.Has("user-id"):
		return own, nil
	case r.caller.level != identstate.Admin:
		return nil, errorf(http.StatusForbidden, "only admins may ask for other users' notices")
	case len(users) > 0 && r.query.Has("user-id"):
		return nil, badRequest("users and user-id cannot be used together")
	case len(users) > 0 && !slices.Equal(users, []string{"all"}):
		return nil, badRequest("users must be all, not %q", strings.Join(users, ","))
	case len(users) > 0:
		return nil, nil
	}
	ids := strings.Join(r.list("user-id"), ",")
	uid, err := strconv.ParseUint(ids, 10, 32)
	if err != nil {
		return nil, badRequest("user-id must be one uid, not %q", ids)
	}
	return new(uint32(uid)), nil
}

func (a *api) notice(r *request) error {
	uid, err := r.noticeUser()
	if err != nil {
		return err
	}
	notice, err := a.findNotice(r)
	if err != nil {
		return err
	}
	if notice.UserID != nil && *notice.UserID != *uid && r.caller.level != identstate.Admin {
		return errorf(http.StatusForbidden, "notice %s is another user's", notice.ID)
	}
	return r.sync(notice)
}

// findNotice returns the notice whose id is in the request's path, whoever owns it.
func (a *api) findNotice(r *request) (state.Notice, error) {
	id := mux.Vars(r.Request)["id"]
	if a.outer.owns(r) {
		return a.outer.notice(r.Context(), id, a.State)
	}
	notice, exists := a.State.Notice(id)
	if !exists {
		return notice, errorf(http.StatusNotFound, "cannot find notice with id %q", id)
	}
	return notice, nil
}

func (a *api) addNotice(r *request) error {
	uid, err := r.noticeUser()
	if err != nil {
		return err
	}
	var body struct {
		client.NoticeRequest
		// Text replaces the request's Data field, because maxNoticeData limits the JSON as it was sent.
		Text json.RawMessage `json:"data"`
	}
	if err := r.decode(maxNoticeBody, &body); err != nil {
		return err
	}
	switch {
	case body.Action != client.NoticeActionAdd:
		return badRequest("invalid action %q", body.Action)
	case body.Type != client.NoticeCustom:
		return badRequest("only custom notices can be added, not %q", body.Type)
	case len(body.Key) > maxNoticeKey:
		return badRequest("the key is longer than the limit of %d bytes", maxNoticeKey)
	case !isNoticeKey(body.Key):
		return badRequest("invalid key %q: it must be like \"example.com/some/path\", in lower case", body.Key)
	case len(body.Text) > maxNoticeData:
		return badRequest("the data is larger than the limit of %d bytes", maxNoticeData)
	}
	occurrence := state.Occurrence{
		UserID:      uid,
		Type:        body.Type,
		Key:         body.Key,
		RepeatAfter: time.Duration(body.RepeatAfter),
	}
	var id string
	// Many requests can be waiting to save their notices, and a map can take ten times the memory of its JSON. So the
	// data is decoded only when it is this request's turn.
	err = r.withSlot(a.limits.posting, func() (err error) {
		if len(body.Text) > 0 && json.Unmarshal(body.Text, &occurrence.Data) != nil {
			return badRequest("the data must map strings to strings")
		}
		id, err = a.State.Post(occurrence)
		if err != nil {
			return fmt.Errorf("cannot save the notice: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.sync(client.NoticeResult{ID: id})
}

// isNoticeKey accepts two or more words joined by dots, then one or more after
// slashes. A word is lower-case letters and digits, with single hyphens inside.
func isNoticeKey(key string) bool {
	domain, path, _ := strings.Cut(key, "/")
	words := strings.Split(domain, ".")
	if len(words) < 2 {
		return false
	}
	for _, word := range append(words, strings.Split(path, "/")...) {
		hasOtherCharacters := strings.Trim(word, "abcdefghijklmnopqrstuvwxyz0123456789-") != ""
		// With a hyphen added at each end, this also finds an empty word, and a hyphen at either end of a word.
		hasStrayHyphen := strings.Contains("-"+word+"-", "--")
		if hasOtherCharacters || hasStrayHyphen {
			return false
		}
	}
	return true
}
