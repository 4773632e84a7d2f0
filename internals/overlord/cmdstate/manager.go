// Package cmdstate runs one-off commands for clients, with their input, output and control messages
// carried by websockets.
//
// A command ends shortly after its first process, the leader, exits, even if background processes
// still hold its pipes. Those processes keep running. But if a command is cut short by its timeout,
// an abort, the loss of its client or a shutdown, then its whole process group is killed.
package cmdstate

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gorilla/websocket"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/process"
)

var (
	// ErrStopped is Exec's error after Stop.
	ErrStopped = errors.New("the daemon is shutting down")
	// ErrNotFound is the cause of Connect's error for an unknown task or socket.
	ErrNotFound = errors.New("not found")
	// ErrNotExec is the cause of Connect's error for a task of another kind.
	ErrNotExec = errors.New("it is not an exec")

	errAborted = errors.New("it was aborted")
	errEnded   = errors.New("the command has ended")
)

// Manager runs commands. It is safe for concurrent use.
type Manager struct {
	reaper *process.Reaper
	state  *state.State
	log    *logger.Logger

	// ctx ends when Stop is called.
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu     sync.Mutex
	byTask map[string]*execution
}

// New returns a Manager. It does nothing until it is given a command.
func New(reaper *process.Reaper, st *state.State, log *logger.Logger) *Manager {
	m := &Manager{reaper: reaper, state: st, log: log, byTask: make(map[string]*execution)}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	return m
}

// Stop kills the running commands, and returns once their changes have ended.
func (m *Manager) Stop() {
	m.mu.Lock()
	m.stop(ErrStopped)
	m.mu.Unlock()
	m.running.Wait()
}

// Exec records a change for a command, through which the client learns how the command ended. The
// command is spawned later, once the client has connected its streams. A request that is refused
// leaves no change behind.
func (m *Manager) Exec(
	req client.ExecRequest, defaults Defaults,
) (changeID string, result client.ExecResult, err error) {
	cmd, err := resolve(m.ctx, req, defaults)
	if err != nil {
		return "", result, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return "", result, fmt.Errorf("cannot run %q: %w", req.Command[0], ErrStopped)
	}

	// Users with only read access can see changes, so the summary leaves out the arguments and the
	// environment.
	summary := fmt.Sprintf("Execute command %q", req.Command[0])
	ctx, cancel := context.WithCancelCause(m.ctx)
	change := m.state.Begin(state.ChangeSpec{
		Kind:    client.KindExec,
		Summary: summary,
		Abort:   func() { cancel(errAborted) },
	})
	task := change.AddTask(client.KindExec, summary)
	task.Start()
	e := m.newExecution(task.ID(), cmd)
	m.byTask[e.id] = e

	m.running.Go(func() {
		defer cancel(nil)
		exitCode, err := e.run(ctx)
		task.SetExitCode(exitCode)
		task.Finish(err)
		m.mu.Lock()
		change.End()
		delete(m.byTask, e.id)
		m.mu.Unlock()
		for _, held := range e.heldOutputs {
			m.running.Go(func() { held.discard(m.ctx) })
		}
		e.hangUp(m.ctx)
	})
	return change.ID(), client.ExecResult{TaskID: e.id, Environment: cmd.env, WorkingDir: cmd.spec.Dir}, nil
}

// Connect gives a command one of its websockets. It calls upgrade only if the
// command is waiting for that socket, and then owns the connection.
func (m *Manager) Connect(taskID string, name client.ExecSocket, upgrade func() (*websocket.Conn, error)) error {
	m.mu.Lock()
	e := m.byTask[taskID]
	m.mu.Unlock()
	var err error
	if e != nil {
		err = e.connect(name, upgrade)
	} else {
		err = m.whyNotRunning(taskID, name)
	}
	if err != nil {
		return fmt.Errorf("cannot connect to websocket %q of task %q: %w", name, taskID, err)
	}
	return nil
}

// whyNotRunning returns the error for an attempt to connect to a task that has no running command.
func (m *Manager) whyNotRunning(taskID string, name client.ExecSocket) error {
	change := m.state.ChangeOfTask(taskID)
	if change == nil {
		return ErrNotFound
	}
	info := change.Info()
	switch {
	case info.Kind != client.KindExec:
		return ErrNotExec
	case name != client.SocketControl && name != client.SocketStdio && name != client.SocketStderr:
		return ErrNotFound
	case info.Err != "":
		return errors.New(info.Err)
	}
	return errEnded
}
