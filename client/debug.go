package client

import (
	"context"
	"time"
)

// ProfileKind says what a profile of the daemon measures.
type ProfileKind string

// The values of [ProfileKind].
const (
	// ProfileHeap samples the memory that is in use, and all that has been allocated since the daemon started.
	ProfileHeap ProfileKind = "heap"
	// ProfileCPU samples what the daemon runs, for a duration.
	ProfileCPU ProfileKind = "cpu"
)

// The default and the longest duration of a CPU profile.
const (
	DefaultProfileDuration = 30 * time.Second
	MaxProfileDuration     = 10 * time.Minute
)

// Stacks returns the stack of each of the daemon's goroutines, in the text that Go prints for a panic. The daemon
// answers even if its supervision is stuck. Only admins may ask.
func (c *Client) Stacks(ctx context.Context) ([]byte, error) {
	text, err := c.getBytes(ctx, "/v1/debug/stacks", nil)
	return text, needs("printing stacks", err)
}

// Profile returns a profile of the daemon, in the format that "go tool pprof" reads. Only admins may ask.
//
// The duration must be zero for a heap profile. For a CPU profile, zero means [DefaultProfileDuration]. The daemon
// takes one CPU profile at a time, and returns a shorter one if it shuts down in the meantime.
func (c *Client) Profile(ctx context.Context, kind ProfileKind, duration time.Duration) ([]byte, error) {
	q := query{}.with("kind", string(kind))
	if duration != 0 {
		q = q.with("duration", duration.String())
	}
	profile, err := c.getBytes(ctx, "/v1/debug/profile", q)
	return profile, needs("profiling", err)
}
