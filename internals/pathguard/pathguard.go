// Package pathguard bounds the wait for a file system that has stopped answering,
// such as an NFS mount whose server is away.
//
// A system call on such a file system cannot be interrupted, and it holds a thread
// until it returns. So the work runs on a goroutine that its caller can leave behind,
// and later callers with the same work fail at once instead of losing a thread each.
package pathguard

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// Timeout is how long one path may take to answer before it counts as hung.
const Timeout = 5 * time.Second

const (
	// noticeable is how long a path must have kept a caller waiting to be blamed
	// when that caller's own, shorter deadline passes.
	noticeable = 100 * time.Millisecond
	// maxAttempts bounds the threads that can be lost to one key.
	maxAttempts = 24
)

// HungError says that the file system which holds a path does not answer.
type HungError struct{ Path string }

func (e *HungError) Error() string {
	return fmt.Sprintf("the path %q hangs: its file system does not answer", e.Path)
}

// IsHung reports whether err is, or wraps, a HungError.
func IsHung(err error) bool {
	_, hung := errors.AsType[*HungError](err)
	return hung
}

// Do runs work and returns its result, unless a path hangs or ctx ends first. The work
// must call visit with each path before it touches that path. Each visit starts the
// timeout afresh, so work that is merely long does not count as hung.
//
// The key names the work. Calls that have the same key run one at a time.
func Do[T any](ctx context.Context, key string, work func(visit func(path string)) (T, error)) (T, error) {
	return DoOrUndo(ctx, key, work, func(T) {})
}

// DoOrUndo is Do for work that makes something. If the work succeeds after its caller
// has stopped waiting, undo is given the result.
func DoOrUndo[T any](
	ctx context.Context, key string, work func(visit func(path string)) (T, error), undo func(T),
) (T, error) {
	var none T
	q := join(key)
	attempt, err := q.takeTurn(ctx)
	if err != nil {
		q.leave()
		return none, err
	}

	type outcome struct {
		value T
		err   error
	}
	finished, abandoned := make(chan outcome), make(chan struct{})
	go func() {
		value, err := work(attempt.visit)
		select {
		case finished <- outcome{value, err}:
		case <-abandoned:
			if err == nil {
				undo(value)
			}
		}
		q.endTurn(attempt)
		q.leave()
	}()

	timer := time.NewTimer(Timeout)
	defer timer.Stop()
	for {
		select {
		case result := <-finished:
			return result.value, result.err
		case <-ctx.Done():
			close(abandoned)
			return none, attempt.interruption(ctx)
		case <-timer.C:
			path, waited := attempt.progress()
			if waited >= Timeout {
				close(abandoned)
				attempt.mountsHaveChanged() // the first call notes what later ones compare with
				return none, &HungError{path}
			}
			timer.Reset(Timeout - waited)
		}
	}
}

// attempt is one run of some work.
type attempt struct {
	// number counts the attempts in a row that have hung under this key, with this one.
	number int

	mu    sync.Mutex
	path  string
	since time.Time
	// mounts is a digest of the mount table from when the attempt was first found hung.
	mounts *[sha256.Size]byte
}

func (a *attempt) visit(path string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.path = path
	a.since = time.Now()
}

// progress returns the path that the work is at, and how long it has been there.
func (a *attempt) progress() (path string, waited time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.path, time.Since(a.since)
}

// interruption is the error for a caller whose context has ended while it waited for the attempt.
func (a *attempt) interruption(ctx context.Context) error {
	if path, waited := a.progress(); errors.Is(ctx.Err(), context.DeadlineExceeded) && waited >= noticeable {
		return &HungError{path}
	}
	return context.Cause(ctx)
}

// deservesSuccessor reports whether a hung attempt is worth another thread. The attempt
// returns by itself if its file system recovers, but never if the path has been mounted
// afresh or linked elsewhere. So a new one is made when the mounts change, and otherwise
// at doubling intervals.
func (a *attempt) deservesSuccessor() bool {
	_, waited := a.progress()
	isDue := a.mountsHaveChanged() || waited >= Timeout<<a.number
	return isDue && a.number < maxAttempts
}

// mountsHaveChanged reports whether the mount table differs from that at its first call.
func (a *attempt) mountsHaveChanged() bool {
	table, _ := os.ReadFile("/proc/self/mountinfo") // without /proc it never changes
	mounts := sha256.Sum256(table)

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mounts == nil {
		a.mounts = &mounts
	}
	return *a.mounts != mounts
}
