// This file moves the services, the checks and the socket from the outer daemon to ours, and moves them back if a step
// fails. The outer daemon is the daemon that this program takes over, and that keeps running beside ours.

package takeover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/daemon"
)

// Serve is what the outer daemon runs as our service. It takes over the socket, runs our daemon until that daemon
// shuts down, and returns the exit code.
func Serve(socket string, opts daemon.Options) int {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP)
	defer stop()
	at := paths{socket}
	m := &move{at: at, outer: connect(at.outer())}
	exitWithParent()
	if err := m.run(ctx, opts); err != nil {
		m.undo(ctx, err)
		return 0
	}
	go m.repeater.run(m.daemon.Overlord().State.Warn)
	// Readiness is followed only now, or the restart of the services would show as an outage.
	m.mirror.followReadiness()
	go m.mirror.run()
	code := m.daemon.Wait()
	m.repeater.drain()
	return code
}

// move is one attempt at a takeover. It records how far the attempt has come, so that undo can reverse it.
//
// Upstream Pebble cannot remove a layer. If we disabled the outer services early and then failed, our layer would
// go on overriding the layers of the charm, which is the program that configures the application. So the outer
// services, checks and log targets are redefined only in the last step, all at once. Until then the services and
// checks are merely stopped, and undo starts them again.
type move struct {
	at       paths
	outer    *client.Client
	daemon   *daemon.Daemon
	mirror   *mirror
	repeater *repeater

	// running and inBackoff name the services that we stopped in the outer daemon, by the state that they were in.
	running, inBackoff []string
	// stopChange is the id of the outer daemon's change that stopped those services.
	stopChange string
	// stoppedChecks names the checks that we stopped in the outer daemon.
	stoppedChecks []string
	// swapped is true once our socket is in the place of the outer daemon's.
	swapped bool
}

// run carries out the steps of the takeover in order, and stops at the first that fails.
func (m *move) run(ctx context.Context, opts daemon.Options) error {
	before, err := readIdleSnapshot(ctx, m.outer)
	if err != nil {
		return fmt.Errorf("cannot read the outer daemon: %w", err)
	}
	if err := m.startDaemon(before, opts); err != nil {
		return fmt.Errorf("cannot start the new daemon: %w", err)
	}
	if err := m.linkToOuter(ctx, before); err != nil {
		return err
	}

	if err := m.stopInOuter(ctx, before); err != nil {
		return fmt.Errorf("cannot stop the outer daemon's work: %w", err)
	}
	if err := m.startInOurs(ctx, before); err != nil {
		return err
	}
	if err := m.at.swap(); err != nil {
		return err
	}
	m.swapped = true
	after, err := readSnapshot(ctx, m.outer)
	if err != nil {
		return fmt.Errorf("cannot read the outer daemon: %w", err)
	}
	// Until the sockets are swapped, other clients could still change the outer daemon, and our daemon would lack those
	// changes.
	what := after.changedSince(before, func(change client.Change) bool { return m.hasCaused(ctx, change) })
	if what != "" {
		return fmt.Errorf("the outer daemon's %s changed meanwhile: try again", what)
	}
	off, err := before.disablingLayer()
	if err != nil {
		return err
	}
	if _, err := m.mirror.step(ctx, off); err != nil {
		return err
	}
	// Removing the file tells Perform of the success. It should not fail, as the swap has just written
	// to its directory.
	_ = os.Remove(m.at.pending())
	return nil
}

// hasCaused reports whether a change of the outer daemon is the takeover's own: the stop of the outer services, or the
// start of our service. The first snapshot can lack that start, because a busy daemon may spawn a process before it
// lists the change.
func (m *move) hasCaused(ctx context.Context, change client.Change) bool {
	if change.Kind != client.KindStart {
		return change.ID == m.stopChange
	}
	// If the changes cannot be read, the start counts as another client's.
	ours, _ := m.outer.Changes(ctx, client.ChangeFilter{Select: client.ChangesAll, Service: ownName})
	for i := range ours {
		if ours[i].ID == change.ID {
			return true
		}
	}
	return false
}

// startDaemon starts our daemon at its temporary socket, with the outer daemon's plan and identities. It leaves no
// service or check running.
func (m *move) startDaemon(before *snapshot, opts daemon.Options) (err error) {
	if err := before.savePlan(m.at.home()); err != nil {
		return err
	}
	opts.Dir = m.at.home()
	opts.Socket = m.at.inner()
	opts.Outer = m.at.outer()
	opts.CopyOnce = ""
	opts.Hold = true
	opts.NeedAPI = true
	opts.Verbose = opts.Verbose || parentIsVerbose()
	opts.Stderr, _ = parentStream(os.Stderr, 2)
	opts.Stdout, err = parentStream(os.Stdout, 1)
	if err != nil && opts.Verbose {
		warning := fmt.Sprintf("services' output has two prefixes in the container's log: %v", err)
		before.warnings = append(before.warnings, warning)
	}
	m.daemon, err = daemon.Start(opts)
	if err != nil {
		return err
	}
	o := m.daemon.Overlord()
	o.Identities.Overlay(before.identities)
	o.Plans.Listen(warnOfOverrides(o.Warn))
	for _, warning := range before.warnings {
		o.State.Warn(warning)
	}
	_, err = o.Checks.Stop(before.checksIn(client.CheckUp, client.CheckDown, client.CheckInactive))
	return err
}

// linkToOuter sets up the mirror and the repeater, which copy our checks, notices and identities to the outer daemon.
func (m *move) linkToOuter(ctx context.Context, before *snapshot) (err error) {
	ours := m.daemon.Overlord()
	m.mirror, err = newMirror(m.outer, ours, before.checks)
	if err != nil {
		return err
	}
	if err := m.mirror.addHangCheck(ctx); err != nil {
		return err
	}
	m.repeater = &repeater{outer: m.outer, backlog: make(chan func(context.Context) error, maxBacklog)}
	ours.State.FollowNotices(m.repeater.notice)
	ours.Identities.Follow(m.repeater.identities)
	return nil
}

// stopInOuter stops the outer daemon's checks and services. The checks stop first, or they would fail once the services
// are gone. A check that is down keeps running, because the Juju orchestrator would mistake its end for a recovery.
func (m *move) stopInOuter(ctx context.Context, before *snapshot) (err error) {
	names := before.checksIn(client.CheckUp)
	if len(names) > 0 && m.mirror.canStop {
		m.stoppedChecks = names
		if _, err := m.outer.StopChecks(ctx, names...); err != nil {
			return err
		}
	}
	m.running = before.servicesIn(client.ServiceActive)
	m.inBackoff = before.servicesIn(client.ServiceBackoff)
	m.stopChange, err = runChange(ctx, m.outer, m.outer.Stop, slices.Concat(m.running, m.inBackoff)...)
	return err
}

// startInOurs starts in our daemon the services and checks that the outer daemon was running. It fails if a service
// that was active there does not become active here. A service that was in backoff there may go on failing.
func (m *move) startInOurs(ctx context.Context, before *snapshot) error {
	o := m.daemon.Overlord()
	names := slices.Concat(m.running, m.inBackoff)
	if len(names) > 0 {
		change, err := o.Services.Request(client.ServiceActionStart, names)
		if err != nil {
			return err
		}
		select {
		case <-change.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
		failure := change.Info().Err
		for _, s := range o.Services.Services(nil) {
			if failure != "" && s.Current != client.ServiceActive && slices.Contains(m.running, s.Name) {
				return fmt.Errorf("service %q does not run under the new daemon: %s", s.Name, failure)
			}
		}
	}
	_, err := o.Checks.Start(before.checksIn(client.CheckUp, client.CheckDown))
	return err
}

// undo restores the outer daemon's socket, services and checks, and leaves the reason for the failure in the pending
// file, where the waiting "pebble takeover" command (Perform) reads it. It then asks the outer daemon to stop our
// service, and waits for the signal. If this process exited by itself, the outer daemon would shut down and end the
// container.
//
// If ctx has ended, this process was told to stop, and every request here fails at once.
func (m *move) undo(ctx context.Context, failure error) {
	var errs []error
	if m.swapped {
		errs = append(errs, m.at.swapBack())
	}
	if m.daemon != nil {
		m.daemon.Stop()
		m.daemon.Wait()
	}
	errs = append(errs, m.restartInOuter(ctx, m.running))
	// The services that were in backoff may go on failing, which is no failure of the undo.
	_ = m.restartInOuter(ctx, m.inBackoff)
	if len(m.stoppedChecks) > 0 {
		_, err := m.outer.StartChecks(ctx, m.stoppedChecks...)
		errs = append(errs, err)
	}
	if m.mirror != nil {
		errs = append(errs, m.mirror.defineHangCheck(ctx, switchedOff))
	}
	if ctx.Err() != nil {
		failure = errors.New("the new daemon was told to stop")
	} else if err := errors.Join(errs...); err != nil {
		failure = fmt.Errorf("%w\nand it was not wholly undone: %w", failure, err)
	}
	fmt.Fprintln(os.Stderr, "Cannot take over:", failure)
	// If the reason cannot be written, Perform points the user to the container's log.
	_ = os.WriteFile(m.at.pending(), []byte(failure.Error()), 0o600)
	// If this request fails, Perform stops the service.
	_, _ = m.outer.Stop(ctx, ownName)
	<-ctx.Done()
}

// restartInOuter starts services in the outer daemon again, except those that another client has stopped since we did.
func (m *move) restartInOuter(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool {
		// If the changes cannot be read, the service is started.
		changes, _ := serviceChanges(ctx, m.outer, client.ChangeFilter{Select: client.ChangesAll, Service: name})
		if len(changes) == 0 || m.stopChange == "" {
			return false
		}
		last := slices.MaxFunc(changes, func(a, b client.Change) int { return a.SpawnTime.Compare(b.SpawnTime) })
		return last.Kind == client.KindStop && last.ID != m.stopChange
	})
	_, err := runChange(ctx, m.outer, m.outer.Start, names...)
	return err
}
