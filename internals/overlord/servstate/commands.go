package servstate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

// This file runs the short commands of a service: its preflight, its reload-command and its
// stop-command. A preflight is the test of a new config before the old process is stopped.

// commandOutput is how many bytes are kept from the end of a command's output.
const commandOutput = 2048

// beginCommand registers a command or a spawn, and returns a context that endCommand cancels. The
// code that runs the command must call m.running.Done. Only the manager's loop may call
// beginCommand and endCommand.
func (m *Manager) beginCommand(id supervise.WorkID) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	m.commands[id] = cancel
	m.running.Add(1)
	return ctx
}

func (m *Manager) endCommand(id supervise.WorkID) {
	if cancel := m.commands[id]; cancel != nil {
		cancel()
		delete(m.commands, id)
	}
}

// preflight writes a revision's files, checks that it can run, opens its sockets, and then runs its preflight
// command, if it has one. It is called in the spawn queue, which runs forks and work on sockets one job at a
// time, so that sockets are opened and closed in order. Only the command runs on a goroutine of its
// own.
func (m *Manager) preflight(ctx context.Context, e supervise.Preflight) {
	result := supervise.Preflighted{ID: e.ID, Unstoppable: m.checkStoppable(e.ToStop)}
	if result.Unstoppable != nil {
		m.post(result)
		m.running.Done()
		return
	}
	var err error
	if e.Revision, err = m.fillForPreflight(e.Revision); err == nil {
		err = m.putFiles(ctx, e.Revision.Name, e.Revision)
	}
	if err != nil {
		result.Unrunnable = err
		m.post(result)
		m.running.Done()
		return
	}
	spec, err := processSpec(e.Revision, e.Revision.Argv, nil)
	if err == nil {
		err = process.Check(ctx, spec)
	}
	result.Unrunnable = err
	result.FixableOnDisk = !errors.Is(err, process.ErrInvalidSpec)
	if err == nil && ctx.Err() == nil {
		result.PortsBusy, result.Unrunnable = m.openSockets(ctx, e, spec.Account)
		result.FixableOnDisk = false
	}
	// If only a file is missing, the preflight command still runs, because a service that starts
	// earlier may yet create the file.
	cannotEverRun := result.Unrunnable != nil && !result.FixableOnDisk
	if e.Revision.Preflight == nil || cannotEverRun {
		m.post(result)
		m.running.Done()
		return
	}
	go func() {
		defer m.running.Done()
		result.Command = m.runWithTimeout(ctx, e.Revision, e.Revision.Preflight, nil)
		m.post(result)
	}()
}

// checkStoppable returns an error if the kernel would refuse a process's stop signal. The id may be 0.
func (m *Manager) checkStoppable(id supervise.ProcessID) error {
	m.mu.RLock()
	c := m.children[id]
	m.mu.RUnlock()
	if c == nil {
		return nil
	}
	return c.process.CheckStoppable()
}

// fillForPreflight fills in a revision's private ports. Unless those are the ports of a process that is to be
// reloaded, it picks some that are free, as the command may start the server for a moment.
func (m *Manager) fillForPreflight(revision *plan.Revision) (*plan.Revision, error) {
	if len(revision.Proxies) == 0 || revision.PrivatePorts() != nil {
		return revision.Filled(), nil
	}
	ports, err := m.pickPrivatePorts(revision)
	if err != nil {
		return revision, err
	}
	// The ports are random, so it is unlikely that a process gets one while the command runs.
	m.releasePrivatePorts(ports)
	return revision.At(ports).Filled(), nil
}

// reload writes a revision's files, and then has the process load them. It is called in the spawn queue.
func (m *Manager) reload(ctx context.Context, c *child, e supervise.RunReload) {
	e.Revision = e.Revision.Filled()
	result := supervise.Reloaded{ID: e.ID, Unwritten: m.putFiles(ctx, e.Revision.Name, e.Revision)}
	switch {
	case result.Unwritten != nil, ctx.Err() != nil:
	case e.Revision.ReloadCommand == nil:
		// Only a refused signal fails the reload. If the process has just ended, the next process will read the
		// new files anyway.
		if err := c.signalMain(e.Revision.ReloadSignal); process.IsRefused(err) {
			result.Command.Err = err
		}
	default:
		go func() {
			defer m.running.Done()
			argv, vars := process.WithMainPid(e.Revision.ReloadCommand, e.MainPid)
			c.expectReload(e.Revision.PreflightTimeout)
			result.Command = m.runWithTimeout(ctx, e.Revision, argv, vars)
			c.expectReload(0)
			m.post(result)
		}()
		return
	}
	m.post(result)
	m.running.Done()
}

// runStop runs a stop-command. It needs no timeout, because the core (supervise.Core, which makes
// every decision) cancels the command at kill-delay.
func (m *Manager) runStop(ctx context.Context, e supervise.RunStop) {
	defer m.running.Done()
	argv, vars := process.WithMainPid(e.Argv, e.MainPid)
	m.post(supervise.StopCommandEnded{Process: e.Process, Command: m.run(ctx, e.Revision.Filled(), argv, vars)})
}

// runWithTimeout is like run, but gives up after the service's preflight-timeout.
func (m *Manager) runWithTimeout(
	ctx context.Context, config *plan.Revision, argv []string, vars map[string]string,
) supervise.CommandResult {
	timedOut := fmt.Errorf("timed out after %s", config.PreflightTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, config.PreflightTimeout, timedOut)
	defer cancel()
	return m.run(ctx, config, argv, vars)
}

// run runs argv with the service's user, environment and working directory, and waits for it to end.
func (m *Manager) run(
	ctx context.Context, config *plan.Revision, argv []string, vars map[string]string,
) (result supervise.CommandResult) {
	spec, err := processSpec(config, argv, vars)
	if err != nil || ctx.Err() != nil {
		return supervise.CommandResult{Err: errors.Join(err, context.Cause(ctx))}
	}
	var output string
	result.Exit, output, result.Err = m.opts.Reaper.Run(ctx, spec, commandOutput)
	result.Output.Lines = strings.Split(strings.TrimSpace(output), "\n")
	return result
}
