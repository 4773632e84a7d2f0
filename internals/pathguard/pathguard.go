// Package pathguard bounds the wait for a file system that has stopped answering, such as an NFS
// mount whose server is down.
//
// A system call on such a file system cannot be interrupted, and it holds a thread until it
// returns. So the work runs on a separate goroutine, which its caller can abandon. Later callers
// with the same work then fail at once, instead of each losing another thread.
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
	// slowPath is how long a path may take before it counts as slow. If a caller's own deadline
	// passes before Timeout, the error blames the path only if the path was slow.
	slowPath = 100 * time.Millisecond
	// maxAttempts bounds the threads that can be lost to one key.
	maxAttempts = 8
)

// mountTable is a variable so that tests, which cannot mount anything, can replace the file.
var mountTable = "/proc/self/mountinfo"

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

// Do runs work and returns its result, unless a path hangs or ctx ends first. The work must call
// visit with each path before it touches that path. Each visit starts the timeout afresh, so work
// that merely takes long does not count as hung.
//
// The key identifies the work. Calls with the same key run one at a time, and fail at once while an
// earlier call with that key hangs.
func Do[T any](ctx context.Context, key string, work func(visit func(path string)) (T, error)) (T, error) {
	return DoOrUndo(ctx, key, work, func(T) {})
}

// DoOrUndo is Do for work that creates something, such as a socket. If the work succeeds after its
// caller has stopped waiting, undo is called with the result.
func DoOrUndo[T any](
	ctx context.Context, key string, work func(visit func(path string)) (T, error), undo func(T),
) (T, error) {
	var value T
	keep := func(visit func(path string)) (err error) {
		value, err = work(visit)
		return err
	}
	hasFinished, err := run(ctx, key, keep, func() { undo(value) })
	if !hasFinished {
		// The work may yet write value.
		var none T
		return none, err
	}
	return value, err
}

// run is DoOrUndo without the result, so that the binary has it once and not once for each type. It reports
// whether the work has finished.
func run(ctx context.Context, key string, work func(visit func(path string)) error, undo func()) (bool, error) {
	q := join(key)
	attempt, err := q.takeTurn(ctx)
	if err != nil {
		q.leave()
		return false, err
	}

	// finished is unbuffered, so the result goes either to the caller or to undo, and is never lost.
	finished := make(chan error)
	abandoned := make(chan struct{})
	go func() {
		err := work(attempt.visit)
		select {
		case finished <- err:
		case <-abandoned:
			if err == nil {
				undo()
			}
		}
		q.endTurn(attempt)
		q.leave()
	}()

	timer := time.NewTimer(slowPath)
	defer timer.Stop()
	for {
		select {
		case err := <-finished:
			return true, err
		case <-ctx.Done():
			close(abandoned)
			attempt.noteMounts()
			return false, attempt.interruption(ctx)
		case <-timer.C:
			attempt.noteMounts()
			path, waited := attempt.progress()
			if waited >= Timeout {
				close(abandoned)
				return false, &HungError{path}
			}
			timer.Reset(Timeout - waited)
		}
	}
}

// attempt is one run of some work.
type attempt struct {
	// number is 1 for a first attempt, and one higher for each attempt that replaces a hung one.
	number int

	mu sync.Mutex
	// path is the path that the work last visited, and since is when it did so.
	path  string
	since time.Time
	// mounts is a digest of the mount table, taken when the attempt was first found slow. It is ""
	// until then.
	mounts string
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

// interruption returns the error for a caller whose context ended while it waited for the attempt.
// If a deadline passed while a path was slow, the error names that path.
func (a *attempt) interruption(ctx context.Context) error {
	path, waited := a.progress()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && waited >= slowPath {
		return &HungError{path}
	}
	return context.Cause(ctx)
}

// isWorthRetrying reports whether the work of a hung attempt should be tried again on another
// thread. A hung attempt returns by itself if its file system recovers, but it never returns if the
// file system has been unmounted. So the work is retried when the mounts change. It is not retried
// merely because time has passed: the lost threads would use up a container's limit on processes,
// which would end the daemon.
func (a *attempt) isWorthRetrying() bool { return a.number < maxAttempts && a.mountsHaveChanged() }

// noteMounts records the mount table, unless the attempt has already recorded it. Reading the table
// takes longer than most work does, so noteMounts is called only once an attempt has turned out
// slow, or is abandoned.
func (a *attempt) noteMounts() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.mounts == "" {
		a.mounts = digestOfMounts()
	}
}

func (a *attempt) mountsHaveChanged() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.mounts != digestOfMounts()
}

func digestOfMounts() string {
	// Without /proc the table reads as empty, and so never seems to change.
	table, _ := os.ReadFile(mountTable)
	digest := sha256.Sum256(table)
	return string(digest[:])
}
