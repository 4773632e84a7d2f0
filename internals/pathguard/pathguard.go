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
	maxAttempts = 8
)

// mountTable is a variable for the tests, which cannot mount.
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

	timer := time.NewTimer(noticeable)
	defer timer.Stop()
	for {
		select {
		case result := <-finished:
			return result.value, result.err
		case <-ctx.Done():
			close(abandoned)
			attempt.noteMounts()
			return none, attempt.interruption(ctx)
		case <-timer.C:
			attempt.noteMounts()
			path, waited := attempt.progress()
			if waited >= Timeout {
				close(abandoned)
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
	// mounts is a digest of the mount table from when the attempt was first found slow, or "" before then.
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

// interruption is the error for a caller whose context has ended while it waited for the attempt.
func (a *attempt) interruption(ctx context.Context) error {
	if path, waited := a.progress(); errors.Is(ctx.Err(), context.DeadlineExceeded) && waited >= noticeable {
		return &HungError{path}
	}
	return context.Cause(ctx)
}

// deservesSuccessor reports whether a hung attempt is worth another thread. The attempt
// returns by itself if its file system recovers, but never if that has been unmounted. So a
// new attempt is made when the mounts change. None is made merely because time has passed,
// as the lost threads would use up a container's limit on processes, and end the daemon.
func (a *attempt) deservesSuccessor() bool { return a.number < maxAttempts && a.mountsHaveChanged() }

// noteMounts records the mount table, unless the attempt has done so already. Reading the
// table takes longer than most work does, so it waits until the attempt has turned out slow.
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
	table, _ := os.ReadFile(mountTable) // without /proc, the table never changes
	digest := sha256.Sum256(table)
	return string(digest[:])
}
