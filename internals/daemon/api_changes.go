package daemon

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/gorilla/mux"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

func (a *api) changes(r *request) error {
	switch which := cmp.Or(client.ChangeSelector(r.query.Get("select")), client.ChangesInProgress); which {
	case client.ChangesInProgress, client.ChangesReady, client.ChangesAll:
		changes := a.State.Changes(which, r.query.Get("for"))
		size := sizeOf(changes)
		for _, change := range changes {
			size += sizeOf(change.Tasks)
		}
		return syncEach(r, slices.Values(changes), size)
	default:
		return badRequest("select must be in-progress, ready or all, not %q", which)
	}
}

func (a *api) findChange(r *request) (*state.Change, error) {
	id := mux.Vars(r.Request)["id"]
	if change := a.State.Change(id); change != nil {
		return change, nil
	}
	return nil, errorf(http.StatusNotFound, "cannot find change with id %q", id)
}

func (a *api) change(r *request) error {
	change, err := a.findChange(r)
	if err != nil {
		return err
	}
	return r.sync(change.Info())
}

func (a *api) waitChange(r *request) error {
	change, err := a.findChange(r)
	if err != nil {
		return err
	}
	var cause error
	if err := r.poll(math.MaxInt64, func(ctx context.Context) { _, cause = change.Wait(ctx) }); err != nil {
		return err
	}
	switch info := change.Info(); {
	case info.Ready:
		return r.sync(info)
	case errors.Is(cause, context.DeadlineExceeded):
		return errorf(http.StatusGatewayTimeout, "timed out waiting for change %s after %s", change.ID(), r.query.Get("timeout"))
	default:
		return errorf(http.StatusServiceUnavailable, "stopped waiting for change %s: the connection or the daemon is closing", change.ID())
	}
}

func (a *api) abortChange(r *request) error {
	change, err := a.findChange(r)
	if err != nil {
		return err
	}
	var body client.ChangeRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if body.Action != client.ChangeActionAbort {
		return badRequest("invalid action %q", body.Action)
	}
	if err := change.Abort(); err != nil {
		return badRequest("cannot abort change %s: %v", change.ID(), err)
	}
	return r.sync(change.Info())
}
