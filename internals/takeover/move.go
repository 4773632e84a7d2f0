package takeover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/daemon"
)

// move is one takeover, and how far it has come.
//
// Upstream cannot remove a layer, and ours would hide the charm's later ones.
// So the outer entries are rewritten only in the last step, all at once. Until
// then they are merely stopped, and undo starts them again.
type move struct {
	at       place
	outer    *client.Client
	daemon   *daemon.Daemon
	mirror   *mirror
	repeater *repeater

	// Of the stopped services, running ones ran there, and failing ones were in backoff.
	running, failing, stoppedChecks []string
	swapped                         bool
}

func (m *move) run(ctx context.Context, opts daemon.Options) error {
	e, err := survey(ctx, m.outer)
	if err != nil {
		return fmt.Errorf("cannot read the outer daemon: %w", err)
	}
	if err := m.startDaemon(e, opts); err != nil {
		return fmt.Errorf("cannot start the new daemon: %w", err)
	}
	o := m.daemon.Overlord()
	if m.mirror, err = newMirror(m.outer, o, e.checks); err != nil {
		return err
	}
	if err := m.mirror.watch(ctx); err != nil {
		return err
	}
	m.repeater = newRepeater(m.outer)
	o.State.FollowNotices(m.repeater.notice)
	o.Identities.Follow(m.repeater.identities)

	if err := m.stopThere(ctx, e); err != nil {
		return fmt.Errorf("cannot stop the outer daemon's work: %w", err)
	}
	if err := m.startHere(ctx, e); err != nil {
		return err
	}
	if err := m.at.swap(); err != nil {
		return err
	}
	m.swapped = true
	if plan, err := readPlan(ctx, m.outer); err != nil {
		return err
	} else if !bytes.Equal(plan, e.plan) {
		return errors.New("the outer daemon's plan changed meanwhile: try again")
	}
	if _, err := m.mirror.step(ctx, e.off); err != nil {
		return err
	}
	_ = os.Remove(m.at.pending()) // in a directory that the swap has just written to
	return nil
}

// startDaemon starts ours at a socket that nobody knows, with nothing running.
func (m *move) startDaemon(e *estate, opts daemon.Options) (err error) {
	if err := e.savePlan(m.at.home()); err != nil {
		return err
	}
	opts.Dir, opts.Socket, opts.Outer, opts.CopyOnce = m.at.home(), m.at.inner(), m.at.outer(), ""
	opts.Hold, opts.NeedAPI = true, true
	opts.Verbose = opts.Verbose || parentIsVerbose()
	opts.Stderr, _ = parentStream(os.Stderr, 2)
	if opts.Stdout, err = parentStream(os.Stdout, 1); err != nil && opts.Verbose {
		e.warnings = append(e.warnings, fmt.Sprintf("services' output has two prefixes in the container's log: %v", err))
	}
	if m.daemon, err = daemon.Start(opts); err != nil {
		return err
	}
	o := m.daemon.Overlord()
	o.Identities.Overlay(e.identities)
	for _, warning := range e.warnings {
		o.State.Warn(warning)
	}
	_, err = o.Checks.Stop(e.checksIn(client.CheckUp, client.CheckDown, client.CheckInactive))
	return err
}

// stopThere stops checks first, or they would fail for want of the services.
// One that is down is left, as Juju would take its end for a recovery.
func (m *move) stopThere(ctx context.Context, e *estate) error {
	if names := e.checksIn(client.CheckUp); len(names) > 0 && m.mirror.canStop {
		m.stoppedChecks = names
		if _, err := m.outer.StopChecks(ctx, names...); err != nil {
			return err
		}
	}
	m.running, m.failing = e.servicesIn(client.ServiceActive), e.servicesIn(client.ServiceBackoff)
	return finish(ctx, m.outer, m.outer.Stop, slices.Concat(m.running, m.failing)...)
}

// startHere fails for a service that ran there and does not run here. One that
// was failing there may go on failing.
func (m *move) startHere(ctx context.Context, e *estate) error {
	o := m.daemon.Overlord()
	if names := slices.Concat(m.running, m.failing); len(names) > 0 {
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
	_, err := o.Checks.Start(e.checksIn(client.CheckUp, client.CheckDown))
	return err
}

// undo gives everything back, tells the caller why, and has the outer daemon
// stop us: to exit unasked would end the container. If ctx has ended, that is
// ending anyway, and nothing is started.
func (m *move) undo(ctx context.Context, failure error) {
	var errs []error
	if m.swapped {
		errs = append(errs, m.at.swapBack())
	}
	if m.daemon != nil {
		m.daemon.Stop()
		m.daemon.Wait()
	}
	errs = append(errs, finish(ctx, m.outer, m.outer.Start, m.running...))
	_ = finish(ctx, m.outer, m.outer.Start, m.failing...)
	if len(m.stoppedChecks) > 0 {
		_, err := m.outer.StartChecks(ctx, m.stoppedChecks...)
		errs = append(errs, err)
	}
	if m.mirror != nil {
		errs = append(errs, m.mirror.unwatch(ctx))
	}
	if err := errors.Join(errs...); err != nil {
		failure = fmt.Errorf("%w\nand not all is as it was: %w", failure, err)
	}
	fmt.Fprintln(os.Stderr, "Cannot take over:", failure)
	_ = os.WriteFile(m.at.pending(), []byte(failure.Error()), 0o600) // or else the caller points to the log
	_, _ = m.outer.Stop(ctx, ownName)                                // or else the caller does
	<-ctx.Done()
}
