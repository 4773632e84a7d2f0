// Package takeover puts this daemon in the place of a running daemon that cannot be replaced, such as the upstream
// Pebble binary that the Juju orchestrator runs as PID 1 of a container. That daemon is called the outer daemon. It
// keeps running, and our daemon runs as its one service and answers at its socket. docs/reference/takeover.md describes
// the whole of this for users.
//
// Perform runs in the "pebble takeover" command. It has the outer daemon run Rehearse, which finds the failures that
// can be known beforehand. It then asks the outer daemon to start Serve as a service, and only waits. Serve does all
// the rest, so killing the command leaves nothing half done. Serve first moves the services, the checks and the socket
// over to our daemon (move.go). From then on it copies the state of our checks (mirror.go), and our notices and
// identities (repeat.go), to the outer daemon, where Kubernetes and Juju still look for them.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/pebble/pebble/client"
)

const (
	// ownName is the name of our layer, our service and our check in the outer plan.
	ownName = "takeover-daemon"
	// requestTimeout is how long a daemon has for a request that does not wait for a service to start or stop.
	requestTimeout = 10 * time.Second
	// startTimeout is how long our daemon has to begin listening.
	startTimeout = 30 * time.Second
	// pollInterval is the pause between two checks of a takeover's progress.
	pollInterval = 20 * time.Millisecond
)

// Outcome describes the daemon that answers at the socket.
type Outcome struct {
	Version string
	// Already is true if our daemon answered there before the call, so that nothing was changed.
	Already bool
}

// Perform takes over the daemon at socket, and returns once our daemon answers there. If the daemon at socket is itself
// this program, Perform takes it over only with force.
func Perform(ctx context.Context, socket string, force bool) (Outcome, error) {
	at, err := pathsOf(socket)
	if err != nil {
		return Outcome{}, err
	}
	if result, err := identify(ctx, at, force); err != nil {
		return result, err
	} else if result.Already {
		return result, nil
	}
	lock, err := at.lock()
	if err != nil {
		return Outcome{}, err
	}
	defer lock.Close()
	// Another takeover may have finished while this one waited for the lock.
	if result, err := identify(ctx, at, force); err != nil {
		return result, err
	} else if result.Already {
		return result, nil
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

// identify asks the daemon at the socket for its version, and works out whether there is anything left to take over.
func identify(ctx context.Context, at paths, force bool) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c := connect(at.socket)
	defer c.Close()
	info, err := c.SystemInfo(ctx)
	if err == nil {
		// Every release of this program has a status, and upstream has none. A version can look like anything.
		_, err = c.Status(ctx)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return Outcome{Version: info.Version}, nil
	case errors.Is(err, context.DeadlineExceeded):
		return Outcome{}, fmt.Errorf("the daemon at %q did not answer in %s", at.socket, requestTimeout)
	case err != nil:
		return Outcome{}, err
	}
	// Even with force, a daemon that is itself the result of a takeover is left alone.
	return Outcome{Version: info.Version, Already: !force || at.taken()}, nil
}

// launch has the outer daemon start our daemon as a service, unless that service is already running.
func launch(ctx context.Context, at paths, outer *client.Client) error {
	running, err := isRunning(ctx, outer)
	if err != nil {
		return err
	}
	if running {
		return nil
	}
	binary, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program's path: %w", err)
	}
	if err := runRehearsal(ctx, outer, binary, at); err != nil {
		return err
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

// await waits for Serve to succeed or fail, which it learns from a file that Serve removes on success, and fills with
// the reason on failure. Once our daemon listens there is no deadline, because the services have deadlines of their
// own, and the outer daemon has a check that detects a hang.
func await(ctx context.Context, at paths, outer *client.Client) error {
	began := time.Now()
	listened := false
	for ; ; time.Sleep(pollInterval) {
		listened = listened || listens(at.inner())
		running, err := isRunning(ctx, outer)
		failure, readErr := os.ReadFile(at.pending())
		switch {
		case errors.Is(readErr, fs.ErrNotExist):
			return nil
		case len(failure) > 0:
			// An error does not matter here, because Serve has also asked the outer daemon to stop the service.
			_, _ = runChange(ctx, outer, outer.Stop, ownName)
			return errors.New(string(failure))
		case err != nil:
			return err
		case !running:
			return errors.New("the new daemon ended: see the container's log")
		case !listened && time.Since(began) > startTimeout:
			_, err := runChange(ctx, outer, outer.Stop, ownName)
			return errors.Join(fmt.Errorf("the new daemon did not start in %s", startTimeout), err)
		}
		alive, err := outer.Healthy(ctx, client.CheckFilter{Names: []string{ownName}})
		if err == nil && !alive {
			return errors.New("the new daemon hangs, so the container's liveness probe now fails")
		}
	}
}

// isRunning reports whether the outer daemon is running our service.
func isRunning(ctx context.Context, outer *client.Client) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := outer.Services(ctx, ownName)
	return len(found) > 0 && found[0].Current == client.ServiceActive, err
}
