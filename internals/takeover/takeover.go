// Package takeover puts this daemon in the place of one that it cannot replace,
// such as the upstream binary that Juju runs as PID 1. That is the outer daemon.
//
// Perform asks the outer daemon to start Serve as a service, and waits. Serve does
// the rest, so a caller that is killed leaves nothing half done: it moves the
// work over (move.go), and from then on copies to the outer daemon the state of
// our checks (mirror.go), and our notices and identities (repeat.go).
package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

const (
	// ownName is the name of our layer, our service and our check in the outer plan.
	ownName = "takeover-daemon"
	// requestTimeout is how long a daemon has for a request that waits on no service.
	requestTimeout = 10 * time.Second
	// startTimeout is how long ours has to begin listening.
	startTimeout = 30 * time.Second
	// pollEvery is the pause between looks at a takeover's progress.
	pollEvery = 20 * time.Millisecond
)

// Outcome describes the daemon that answers at the socket.
type Outcome struct {
	Version string
	// Already means that it did so before, and that nothing was changed.
	Already bool
}

// Perform takes over the daemon at socket, and returns once ours answers there.
// Only with force does it take over from a daemon of this program.
func Perform(ctx context.Context, socket string, force bool) (Outcome, error) {
	at, err := pathsOf(socket)
	if err != nil {
		return Outcome{}, err
	}
	if result, err := identify(ctx, at, force); err != nil || result.Already {
		return result, err
	}
	lock, err := at.lock()
	if err != nil {
		return Outcome{}, err
	}
	defer lock.Close()
	if result, err := identify(ctx, at, force); err != nil || result.Already {
		return result, err
	}
	if err := at.linkOuter(); err != nil {
		return Outcome{}, err
	}
	outer := connect(at.outer())
	defer outer.Close()
	if err := launch(ctx, at, outer); err != nil {
		return Outcome{}, err
	}
	if err := await(ctx, at, outer); err != nil {
		return Outcome{}, err
	}
	result, err := identify(ctx, at, force)
	if err == nil && !result.Already {
		err = fmt.Errorf("service %q runs, but another daemon has its socket", ownName)
	}
	return Outcome{Version: result.Version}, err
}

// identify asks the socket who answers.
func identify(ctx context.Context, at paths, force bool) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c := connect(at.socket)
	defer c.Close()
	info, err := c.SystemInfo(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the daemon at %q did not answer in %s", at.socket, requestTimeout)
	}
	ours := strings.Contains(info.Version, "+")
	return Outcome{info.Version, ours && (!force || at.taken())}, err
}

// launch has the outer daemon start ours, unless an earlier call already did.
func launch(ctx context.Context, at paths, outer *client.Client) error {
	if running, err := isRunning(ctx, outer); err != nil || running {
		return err
	}
	binary, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program's path: %w", err)
	}
	if err := at.markPending(); err != nil {
		return err
	}
	if err := addLayer(ctx, outer, ownLayer(binary, at.socket)); err != nil {
		return err
	}
	_, err = runChange(ctx, outer, outer.Start, ownName)
	return err
}

// await waits for Serve to succeed or fail. Once our daemon listens there is no
// deadline: the services have theirs, and the outer daemon watches for a hang.
func await(ctx context.Context, at paths, outer *client.Client) error {
	began, listened := time.Now(), false
	for ; ; time.Sleep(pollEvery) {
		listened = listened || listens(at.inner())
		running, err := isRunning(ctx, outer)
		failure, readErr := os.ReadFile(at.pending())
		switch {
		case errors.Is(readErr, fs.ErrNotExist):
			return nil
		case len(failure) > 0:
			_, _ = runChange(ctx, outer, outer.Stop, ownName) // it has asked for its own stop too
			return errors.New(string(failure))
		case err != nil:
			return err
		case !running:
			return errors.New("the new daemon ended: see the container's log")
		case !listened && time.Since(began) > startTimeout:
			_, err := runChange(ctx, outer, outer.Stop, ownName)
			return errors.Join(fmt.Errorf("the new daemon did not start in %s", startTimeout), err)
		}
		if alive, err := outer.Healthy(ctx, client.CheckFilter{Names: []string{ownName}}); err == nil && !alive {
			return errors.New("the new daemon hangs, so the container's liveness probe now fails")
		}
	}
}

func isRunning(ctx context.Context, outer *client.Client) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := outer.Services(ctx, ownName)
	return len(found) > 0 && found[0].Current == client.ServiceActive, err
}
