// This file has the routes for looking inside the daemon. They are needed most when the daemon is stuck, so nothing
// on their way may wait for a manager: the caller is identified from a snapshot, an admin takes no slot, and the log
// has only a lock of its own. TestDebugRoutesAnswerWhileTheManagersAreBlocked checks this.

package daemon

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/pebble/pebble/client"
)

func (*api) stacks(r *request) error {
	// This level of detail gives the format of a panic, which says what each goroutine waits for, and since when.
	const likeAPanic = 2
	var text bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&text, likeAPanic); err != nil {
		return fmt.Errorf("cannot read the stacks: %w", err)
	}
	return r.send(http.StatusOK, "text/plain; charset=utf-8", text.Bytes())
}

// profile begins its reply only when the profile is complete. The deadline for the reply therefore does not cut a long
// CPU profile short.
func (a *api) profile(r *request) error {
	var profile bytes.Buffer
	var err error
	switch kind := client.ProfileKind(r.query.Get("kind")); kind {
	case client.ProfileHeap:
		err = profileHeap(r, &profile)
	case client.ProfileCPU:
		err = a.profileCPU(r, &profile)
	default:
		err = badRequest("kind must be heap or cpu, not %q", kind)
	}
	if err != nil {
		return err
	}
	return r.send(http.StatusOK, "application/octet-stream", profile.Bytes())
}

func profileHeap(r *request, w io.Writer) error {
	if r.query.Get("duration") != "" {
		return badRequest("a heap profile takes no duration")
	}
	// A heap profile shows the state at the last collection, and a quiet daemon may not have had one for minutes.
	runtime.GC()
	return pprof.WriteHeapProfile(w)
}

// profileCPU samples until the duration is over, the client leaves, or the daemon closes its API.
func (a *api) profileCPU(r *request, w io.Writer) error {
	var asked client.Duration
	if err := asked.UnmarshalText([]byte(r.query.Get("duration"))); err != nil {
		return refuse(err)
	}
	duration := cmp.Or(time.Duration(asked), client.DefaultProfileDuration)
	if duration < 0 || duration > client.MaxProfileDuration {
		return badRequest("the duration must be positive and at most %s, not %s", client.MaxProfileDuration, duration)
	}
	// StartCPUProfile fails only if profiling is already on.
	if pprof.StartCPUProfile(w) != nil {
		return errorf(http.StatusConflict, "another CPU profile is being taken: try again when it has ended")
	}
	defer pprof.StopCPUProfile()
	a.log.Printf("Profiling the CPU for %s.", duration)

	ctx, cancel := context.WithTimeout(r.Context(), duration)
	defer cancel()
	select {
	case <-ctx.Done():
	case <-a.serving.Done():
	}
	return nil
}
