// This file has the routes for changes. A change is the record of work that goes on after its request was answered,
// such as starting some services.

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
	which, err := r.choice("select", "in-progress", "ready", "all")
	if err != nil {
		return err
	}
	changes := a.State.Changes(cmp.Or(client.ChangeSelector(which), client.ChangesInProgress), r.query.Get("for"))
	return syncSeq(r, slices.Values(changes), sizeOfChanges(changes))
}

// sizeOfChanges returns about the memory that sending a list of changes takes. The items of other lists are all small,
// but one change can have megabytes of tasks and logs, and it is encoded whole.
func sizeOfChanges(changes []client.Change) int {
	// JSON adds keys and escapes, and its buffer grows by doubling.
	const encodingFactor = 4
	total := sizeOf(changes)
	largest := 0
	for _, change := range changes {
		total += sizeOf(change.Tasks)
		size := sizeOf(change.Tasks) + len(change.Err)
		for _, task := range change.Tasks {
			size += len(task.Summary)
			for _, line := range task.Log {
				size += len(line)
			}
		}
		largest = max(largest, size)
	}
	return total + encodingFactor*largest
}

// withChange wraps a handler, and passes it the change whose id is in the request's path.
func (a *api) withChange(handle func(*request, *state.Change) error) func(*request) error {
	return func(r *request) error {
		id := mux.Vars(r.Request)["id"]
		if change := a.State.Change(id); change != nil {
			return handle(r, change)
		}
		return errorf(http.StatusNotFound, "cannot find change with id %q", id)
	}
}

func showChange(r *request, change *state.Change) error { return r.sync(change.Info()) }

// waitChange replies when the change has ended, whether or not it succeeded.
func waitChange(r *request, change *state.Change) error {
	var cause error
	if err := r.poll(math.MaxInt64, func(ctx context.Context) { _, cause = change.Wait(ctx) }); err != nil {
		return err
	}
	info := change.Info()
	switch {
	case info.Ready:
		return r.sync(info)
	case errors.Is(cause, context.DeadlineExceeded):
		return errorf(http.StatusGatewayTimeout,
			"timed out waiting for change %s after %s", change.ID(), r.query.Get("timeout"))
	default:
		return errorf(http.StatusServiceUnavailable,
			"stopped waiting for change %s: the connection or the daemon is closing", change.ID())
	}
}

func abortChange(r *request, change *state.Change) error {
	var body client.ChangeRequest
	if err := r.decode(maxBody, &body); err != nil {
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
