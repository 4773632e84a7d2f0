package takeover

import (
	"context"
	"errors"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/daemon"
	"github.com/pebble/pebble/internals/overlord/state"
)

const (
	// maxBacklog is how many requests may wait for the outer daemon, which is the daemon that ours
	// has taken over.
	maxBacklog = 2000
	// drainTimeout is how long the waiting requests get to be sent at shutdown.
	drainTimeout = time.Second
)

var errBacklog = errors.New("they came faster than it took them, and some were dropped")

// repeater repeats in the outer daemon, in order, the custom notices and the edits of identities that our daemon gets.
type repeater struct {
	outer *client.Client
	// backlog holds the requests that have yet to be sent.
	backlog chan func(context.Context) error
	// dropped is true if a request did not fit in the backlog, and no warning has said so yet.
	dropped atomic.Bool
}

// notice repeats a custom notice. The agent of the Juju orchestrator turns notices into hooks, and it waits for
// them on a connection that stays with the outer daemon until the agent restarts.
func (r *repeater) notice(n state.Notice) {
	r.enqueue(func(ctx context.Context) error {
		_, err := r.outer.Notify(ctx, n.Key, daemon.DataForOuter(n), time.Duration(n.RepeatAfter))
		return err
	})
}

// identities repeats an edit of identities. Otherwise the takeover in the next container would copy the old identities
// from the outer daemon again. It skips an identity that makes our own uid a non-admin, as that would
// lock us out of the outer daemon.
func (r *repeater) identities(changed map[string]*client.Identity) {
	maps.DeleteFunc(changed, func(_ string, id *client.Identity) bool {
		return id != nil && id.Local != nil && int(*id.Local.UserID) == os.Geteuid() && id.Access != client.AccessAdmin
	})
	r.enqueue(func(ctx context.Context) error {
		err := r.outer.EditIdentities(ctx, client.IdentityActionReplace, changed)
		if errors.As(err, new(*client.Error)) {
			// An old outer daemon refuses because it lacks identities, or some kind of them. That needs no warning,
			// since our daemon saves its identities too.
			return nil
		}
		return err
	})
}

// enqueue never blocks. It drops the request if the backlog is full.
func (r *repeater) enqueue(request func(context.Context) error) {
	select {
	case r.backlog <- request:
	default:
		r.dropped.Store(true)
	}
}

// run sends each request once, with no timeout, and passes any failure to warn. It never returns.
func (r *repeater) run(warn func(string)) {
	for request := range r.backlog {
		err := request(context.Background())
		if r.dropped.Swap(false) {
			err = errBacklog
		}
		if err != nil {
			warn("cannot repeat notices or identities in the outer daemon: " + err.Error())
		}
	}
}

// drain waits until the requests in the backlog have been sent, or for drainTimeout.
func (r *repeater) drain() {
	drained := make(chan struct{})
	r.enqueue(func(context.Context) error {
		close(drained)
		return nil
	})
	select {
	case <-drained:
	case <-time.After(drainTimeout):
	}
}
