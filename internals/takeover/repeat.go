package takeover

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

const (
	// maxBacklog is how many requests may wait for the outer daemon.
	maxBacklog = 2000
	// drainTimeout is how long they get at shutdown.
	drainTimeout = time.Second
)

var errBacklog = errors.New("they came faster than it took them, and some were dropped")

// repeater does again in the outer daemon, in order, what was done in ours.
type repeater struct {
	outer   *client.Client
	backlog chan func(context.Context) error
	dropped atomic.Bool
}

// notice is for a noticer whose connection stays with the outer daemon.
func (r *repeater) notice(n state.Notice) {
	r.enqueue(func(ctx context.Context) error {
		var data map[string]string
		_ = json.Unmarshal(n.Data, &data) // it is empty, or our own encoding
		_, err := r.outer.Notify(ctx, n.Key, data, time.Duration(n.RepeatAfter))
		return err
	})
}

// identities repeats an edit, or the next container would take the old ones from the
// outer daemon again. It skips a non-admin for our own uid, which would lock us out.
func (r *repeater) identities(changed map[string]*client.Identity) {
	maps.DeleteFunc(changed, func(_ string, id *client.Identity) bool {
		return id != nil && id.Local != nil && int(*id.Local.UserID) == os.Geteuid() && id.Access != client.AccessAdmin
	})
	r.enqueue(func(ctx context.Context) error {
		// An old outer daemon lacks identities, or a kind of them. Ours are saved here as well.
		if err := r.outer.EditIdentities(ctx, client.IdentityActionReplace, changed); !errors.As(err, new(*client.Error)) {
			return err
		}
		return nil
	})
}

func (r *repeater) enqueue(request func(context.Context) error) {
	select {
	case r.backlog <- request:
	default:
		r.dropped.Store(true)
	}
}

// run sends each request once, and waits for as long as the outer daemon takes.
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

func (r *repeater) drain() {
	drained := make(chan struct{})
	r.enqueue(func(context.Context) error { close(drained); return nil })
	select {
	case <-drained:
	case <-time.After(drainTimeout):
	}
}
