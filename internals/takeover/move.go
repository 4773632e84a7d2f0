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

// Serve is the outer daemon's service. It takes over the socket, runs our
// daemon until that ends, and returns the exit code.
func Serve(socket string, opts daemon.Options) int {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP)
	defer stop()
	at := paths{socket}
	m := &move{at: at, outer: connect(at.outer())}
	followParent()
	if err := m.run(ctx, opts); err != nil {
		m.undo(ctx, err)
		return 0
	}
	go m.repeater.run(m.daemon.Overlord().State.Warn)
	go m.mirror.run()
	code := m.daemon.Wait()
	m.repeater.drain()
	return code
}

// move is one takeover, and how far it has come.
//
// Upstream cannot remove a layer, so after a failure ours would go on overriding
// the charm's. So the outer entries are rewritten only in the last step, all at
// once. Until then they are merely stopped, and undo starts them again.
type move struct {
	at       paths
	outer    *client.Client
	daemon   *daemon.Daemon
	mirror   *mirror
	repeater *repeater

	// What we have stopped in the outer daemon, and the change that stopped the services.
	running, inBackoff, stoppedChecks []string
	stopChange                        string
	swapped                           bool
}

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

	if err := m.stopThere(ctx, before); err != nil {
		return fmt.Errorf("cannot stop the outer daemon's work: %w", err)
	}
	if err := m.startHere(ctx, before); err != nil {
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
	if what := after.changedSince(before, m.stopChange); what != "" {
		return fmt.Errorf("the outer daemon's %s changed meanwhile: try again", what)
	}
	off, err := before.disablingLayer()
	if err != nil {
		return err
	}
	if _, err := m.mirror.step(ctx, off); err != nil {
		return err
	}
	_ = os.Remove(m.at.pending()) // in a directory that the swap has just written to
	return nil
}

// startDaemon starts ours at its temporary socket, with no service or check running.
func (m *move) startDaemon(before *snapshot, opts daemon.Options) (err error) {
	if err := before.savePlan(m.at.home()); err != nil {
		return err
	}
	opts.Dir, opts.Socket, opts.Outer, opts.CopyOnce = m.at.home(), m.at.inner(), m.at.outer(), ""
	opts.Hold, opts.NeedAPI = true, true
	opts.Verbose = opts.Verbose || parentIsVerbose()
	opts.Stderr, _ = parentStream(os.Stderr, 2)
	if opts.Stdout, err = parentStream(os.Stdout, 1); err != nil && opts.Verbose {
		before.warnings = append(before.warnings, fmt.Sprintf("services' output has two prefixes in the container's log: %v", err))
	}
	if m.daemon, err = daemon.Start(opts); err != nil {
		return err
	}
	o := m.daemon.Overlord()
	o.Identities.Overlay(before.identities)
	for _, warning := range before.warnings {
		o.State.Warn(warning)
	}
	_, err = o.Checks.Stop(before.checksIn(client.CheckUp, client.CheckDown, client.CheckInactive))
	return err
}

// linkToOuter sets up what tells the outer daemon of our checks, notices and identities.
func (m *move) linkToOuter(ctx context.Context, before *snapshot) (err error) {
	ours := m.daemon.Overlord()
	if m.mirror, err = newMirror(m.outer, ours, before.checks); err == nil {
		err = m.mirror.addHangCheck(ctx)
	}
	if err != nil {
		return err
	}
	m.repeater = &repeater{outer: m.outer, backlog: make(chan func(context.Context) error, maxBacklog)}
	ours.State.FollowNotices(m.repeater.notice)
	ours.Identities.Follow(m.repeater.identities)
	return nil
}

// stopThere stops checks first, or they would fail for want of the services.
// One that is down is left, as Juju would take its end for a recovery.
func (m *move) stopThere(ctx context.Context, before *snapshot) (err error) {
	if names := before.checksIn(client.CheckUp); len(names) > 0 && m.mirror.canStop {
		m.stoppedChecks = names
		if _, err := m.outer.StopChecks(ctx, names...); err != nil {
			return err
		}
	}
	m.running, m.inBackoff = before.servicesIn(client.ServiceActive), before.servicesIn(client.ServiceBackoff)
	m.stopChange, err = runChange(ctx, m.outer, m.outer.Stop, slices.Concat(m.running, m.inBackoff)...)
	return err
}

// startHere fails for a service that ran there and does not run here. One that
// was failing there may go on failing.
func (m *move) startHere(ctx context.Context, before *snapshot) error {
	o := m.daemon.Overlord()
	if names := slices.Concat(m.running, m.inBackoff); len(names) > 0 {
		change, err := o.Services.Request(client.ServiceActionStart, names)
		if err != nil {
			return err
		}
		select {
		case <-change.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
		for _, s := range o.Services.Services(nil) {
			if failure := change.Info().Err; failure != "" && s.Current != client.ServiceActive && slices.Contains(m.running, s.Name) {
				return fmt.Errorf("service %q does not run under the new daemon: %s", s.Name, failure)
			}
		}
	}
	_, err := o.Checks.Start(before.checksIn(client.CheckUp, client.CheckDown))
	return err
}

// undo restores the outer daemon's socket, services and checks, and leaves the
// reason for Perform. It then has the outer daemon stop us, since an exit of our
// own would end the container. Once ctx has ended, every request here fails.
func (m *move) undo(ctx context.Context, failure error) {
	var errs []error
	if m.swapped {
		errs = append(errs, m.at.swapBack())
	}
	if m.daemon != nil {
		m.daemon.Stop()
		m.daemon.Wait()
	}
	errs = append(errs, m.startThere(ctx, m.running))
	_ = m.startThere(ctx, m.inBackoff) // they may go on failing
	if len(m.stoppedChecks) > 0 {
		_, err := m.outer.StartChecks(ctx, m.stoppedChecks...)
		errs = append(errs, err)
	}
	if m.mirror != nil {
		errs = append(errs, m.mirror.disableHangCheck(ctx))
	}
	if ctx.Err() != nil {
		failure = errors.New("the new daemon was told to stop")
	} else if err := errors.Join(errs...); err != nil {
		failure = fmt.Errorf("%w\nand it was not wholly undone: %w", failure, err)
	}
	fmt.Fprintln(os.Stderr, "Cannot take over:", failure)
	_ = os.WriteFile(m.at.pending(), []byte(failure.Error()), 0o600) // or else the caller points to the log
	_, _ = m.outer.Stop(ctx, ownName)                                // or else the caller does
	<-ctx.Done()
}

// startThere starts services again, but for those that another client has stopped since we did.
func (m *move) startThere(ctx context.Context, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool {
		changes, _ := serviceChanges(ctx, m.outer, client.ChangeFilter{Select: client.ChangesAll, Service: name}) // in doubt, start it
		if len(changes) == 0 || m.stopChange == "" {
			return false
		}
		last := slices.MaxFunc(changes, func(a, b client.Change) int { return a.SpawnTime.Compare(b.SpawnTime) })
		return last.Kind == client.KindStop && last.ID != m.stopChange
	})
	_, err := runChange(ctx, m.outer, m.outer.Start, names...)
	return err
}
