package servstate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

// commandOutput is how many of a command's last bytes are kept.
const commandOutput = 2048

// beginCommand returns the context of a command or a spawn, whose runner must call m.running.Done.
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

// preflight runs in the spawn queue, which keeps the opening of sockets
// in order with their closing. Only the command runs elsewhere.
func (m *Manager) preflight(ctx context.Context, e supervise.Preflight) {
	result := supervise.Preflighted{ID: e.ID}
	spec, err := processSpec(e.Config, e.Config.Argv, nil)
	if err == nil {
		err = process.Check(ctx, spec)
	}
	result.Unrunnable = err
	result.FixableOnDisk = !errors.Is(err, process.ErrInvalidSpec)
	if err == nil && ctx.Err() == nil {
		result.PortsBusy, result.Unrunnable = m.openSockets(ctx, e, spec.Account)
		result.FixableOnDisk = false
	}
	if e.Config.Preflight == nil || result.Unrunnable != nil && !result.FixableOnDisk {
		m.post(result)
		m.running.Done()
		return
	}
	go func() {
		defer m.running.Done()
		result.Command = m.runInTime(ctx, e.Config, e.Config.Preflight, nil)
		m.post(result)
	}()
}

func (m *Manager) reload(ctx context.Context, e supervise.RunReload) {
	defer m.running.Done()
	argv, vars := withMainPid(e.Config.ReloadCommand, e.MainPid)
	m.post(supervise.Reloaded{ID: e.ID, Command: m.runInTime(ctx, e.Config, argv, vars)})
}

// runStop needs no timeout, as the core cancels it at kill-delay.
func (m *Manager) runStop(ctx context.Context, e supervise.RunStop) {
	defer m.running.Done()
	argv, vars := withMainPid(e.Argv, e.MainPid)
	m.post(supervise.StopCommandEnded{Process: e.Process, Command: m.run(ctx, e.Config, argv, vars)})
}

// withMainPid fills in $MAINPID where it is a whole word, and returns it as a variable too.
func withMainPid(command []string, pid int) (argv []string, vars map[string]string) {
	argv = slices.Clone(command)
	for i, word := range argv {
		if word == "$MAINPID" || word == "${MAINPID}" {
			argv[i] = strconv.Itoa(pid)
		}
	}
	return argv, map[string]string{"MAINPID": strconv.Itoa(pid)}
}

// runInTime is run for up to the service's preflight-timeout.
func (m *Manager) runInTime(ctx context.Context, config *plan.Effective, argv []string, vars map[string]string) supervise.CommandResult {
	ctx, cancel := context.WithTimeoutCause(ctx, config.PreflightTimeout, fmt.Errorf("timed out after %s", config.PreflightTimeout))
	defer cancel()
	return m.run(ctx, config, argv, vars)
}

// run runs argv as the service would.
func (m *Manager) run(ctx context.Context, config *plan.Effective, argv []string, vars map[string]string) (result supervise.CommandResult) {
	spec, err := processSpec(config, argv, vars)
	if err != nil || ctx.Err() != nil {
		return supervise.CommandResult{Err: errors.Join(err, context.Cause(ctx))}
	}
	var output string
	result.Exit, output, result.Err = m.opts.Reaper.Run(ctx, spec, commandOutput)
	result.Output.Lines = strings.Split(strings.TrimSpace(output), "\n")
	return result
}
