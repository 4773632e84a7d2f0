package cmdstate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/process"
)

// This file runs one command from start to end. The process that the daemon starts is called the
// leader, and it leads a process group. The client has a websocket for each stream (stdio, and
// optionally stderr), and a control websocket for signals and terminal sizes.

const (
	// connectTimeout is how long the client has to connect a command's streams.
	connectTimeout = 5 * time.Second
	// killGrace is how long a killed command has to die, and how long its client then has to take
	// the last output. It must be short, because ops, the Python library for charms, waits only a
	// second past the timeout.
	killGrace = 400 * time.Millisecond
	// tailGrace is how long output is still forwarded after the leader's exit, if other processes
	// hold its pipes. It is for scripts that use something like "exec > >(tee log)".
	tailGrace = 500 * time.Millisecond
	// escapeeGrace is how long, after a timeout, output is still forwarded from a process that has
	// left the group and so was not killed. Upstream Pebble waits for such a process without limit,
	// and ops expects that wait to outlast the extra second that ops allows.
	escapeeGrace = 1200 * time.Millisecond
	// lossGrace is how long to wait, after a stream has broken, to see whether the control socket
	// breaks too.
	lossGrace = time.Second
	// linger is how long the daemon waits for the client to close the connections first. Closing
	// while the client still sends would fail the client's write, and over TCP could destroy output
	// that the client has yet to read.
	linger = 2 * time.Second

	// noExitCode is reported for a command that timed out or never ran.
	noExitCode = -1
	// killedExitCode is reported for a command that was aborted.
	killedExitCode = 128 + int(unix.SIGKILL)
)

// execution is one run of a command.
type execution struct {
	manager *Manager
	id      string
	cmd     *command

	sockets map[client.ExecSocket]*socket
	// over is closed once the leader has exited or been killed, or once it is certain never to
	// start.
	over chan struct{}
	// controlEnded is closed once serveControl has returned. By then it has killed the command if
	// the client was lost.
	controlEnded chan struct{}
	// streams holds the stdio connection, and then the stderr connection if the client asked for
	// one.
	streams []*websocket.Conn
	// heldOutputs are the outputs that a background process still holds open after the command has
	// ended.
	heldOutputs []output
	// readers are the goroutines that read from the client.
	readers sync.WaitGroup
}

// socket passes one websocket from the HTTP handler to the execution. It can be claimed only once.
type socket struct {
	claimed atomic.Bool
	conn    chan *websocket.Conn
}

func (m *Manager) newExecution(id string, cmd *command) *execution {
	e := &execution{
		manager:      m,
		id:           id,
		cmd:          cmd,
		sockets:      make(map[client.ExecSocket]*socket),
		over:         make(chan struct{}),
		controlEnded: make(chan struct{}),
	}
	for _, name := range append(e.streamNames(), client.SocketControl) {
		e.sockets[name] = &socket{conn: make(chan *websocket.Conn)}
	}
	return e
}

func (e *execution) streamNames() []client.ExecSocket {
	if e.cmd.SplitStderr {
		return []client.ExecSocket{client.SocketStdio, client.SocketStderr}
	}
	return []client.ExecSocket{client.SocketStdio}
}

// connect claims the named socket, upgrades the HTTP request, and hands the connection to the
// execution.
func (e *execution) connect(name client.ExecSocket, upgrade func() (*websocket.Conn, error)) error {
	s := e.sockets[name]
	if s == nil {
		return ErrNotFound
	}
	if s.claimed.Swap(true) {
		return errors.New("it is already connected")
	}
	conn, err := upgrade()
	if err != nil {
		s.claimed.Store(false)
		return err
	}
	select {
	case s.conn <- conn:
	case <-e.over:
		conn.Close()
	}
	return nil
}

// run waits for the client's streams, starts the command, and returns once the command has ended
// and its output has been sent. If ctx ends, the command is killed.
func (e *execution) run(ctx context.Context) (exitCode int, err error) {
	var p *process.Process
	pipes := new(commandIO)
	defer func() { pipes.close(e.heldOutputs) }()
	err = e.awaitStreams(ctx)
	if err == nil {
		p, err = e.spawn(ctx, pipes)
	}
	if err != nil {
		close(e.over)
		for _, conn := range e.streams {
			e.readers.Go(func() { e.receive(conn, nil, func() {}) })
			// The stream only ends. The client learns what went wrong from the command's change.
			_ = sendEnd(conn)
		}
		return noExitCode, err
	}

	if e.cmd.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(e.cmd.Timeout))
		defer cancel()
	}
	e.readers.Go(func() { e.serveControl(p, pipes.terminal) })
	var senders sync.WaitGroup
	for i, conn := range e.streams {
		e.readers.Go(func() { e.receive(conn, pipes.input(i), func() { e.streamBroke(p) }) })
		senders.Go(func() { pipes.outputs[i].sendTo(conn, func() { e.awaitControl() }) })
	}

	completed, refusal := e.supervise(ctx, p, pipes, &senders)
	switch {
	case completed:
		e.heldOutputs = slices.DeleteFunc(slices.Clone(pipes.outputs), func(o output) bool { return !o.held() })
		return p.Wait().Code, nil
	case refusal != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return noExitCode, fmt.Errorf("timed out after %s, and was left running: %w", e.cmd.Timeout, refusal)
	case refusal != nil:
		return noExitCode, fmt.Errorf("cannot end the command: %w", refusal)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return noExitCode, fmt.Errorf("timed out after %s: %w", e.cmd.Timeout, ctx.Err())
	}
	return killedExitCode, nil
}

func (e *execution) awaitStreams(ctx context.Context) error {
	timeout := time.After(connectTimeout)
	for _, name := range e.streamNames() {
		select {
		case conn := <-e.sockets[name].conn:
			e.streams = append(e.streams, conn)
		case <-timeout:
			return fmt.Errorf("exec %s: timeout waiting for websocket connections: %s did not connect within %s",
				e.id, name, connectTimeout)
		case <-ctx.Done():
			return fmt.Errorf("cannot start the command: %w", context.Cause(ctx))
		}
	}
	return nil
}

func (e *execution) spawn(ctx context.Context, pipes *commandIO) (*process.Process, error) {
	spec := e.cmd.spec
	err := pipes.open(e.cmd, &spec)
	defer spec.Stdin.Close()
	defer spec.Stdout.Close()
	defer spec.Stderr.Close()
	if err != nil {
		return nil, fmt.Errorf("cannot set up the command's input and output: %w", err)
	}
	return e.manager.reaper.Start(ctx, spec)
}

// supervise waits for the leader to exit and for its output to be sent, and reports whether both
// happened before ctx ended. If ctx ends first, supervise kills the group, and waits only a bounded
// time for the group, its pipes and the client. refusal is set if the kernel refused that kill.
func (e *execution) supervise(
	ctx context.Context, p *process.Process, pipes *commandIO, senders *sync.WaitGroup,
) (completed bool, refusal error) {
	sent := make(chan struct{})
	go func() {
		senders.Wait()
		close(sent)
	}()
	end := sync.OnceFunc(func() { close(e.over) })
	finish := func() {
		end()
		for _, output := range pipes.outputs {
			output.finish()
		}
	}
	select {
	case <-p.Exited():
		end()
		// Skip the grace period if it could turn a command that ended in time into a timeout.
		deadline, hasDeadline := ctx.Deadline()
		if !hasDeadline || time.Until(deadline) > 2*tailGrace {
			await(sent, tailGrace)
		}
		finish()
		select {
		case <-sent:
			return true, nil
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}

	// Any error other than a refusal means that the group has just ended.
	if err := p.SignalGroup(unix.SIGKILL); process.IsRefused(err) {
		refusal = err
	}
	await(p.Gone(), killGrace)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && slices.ContainsFunc(pipes.outputs, output.held) {
		await(sent, escapeeGrace)
	}
	finish()
	if !await(sent, killGrace) {
		// The client is not reading. Closing its connections unblocks the senders.
		e.closeStreams()
		<-sent
	}
	return false, refusal
}

// await waits up to limit for done to be closed, and reports whether it was.
func await(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// hangUp closes the streams once the client has closed its side, or linger has passed, or ctx has
// ended.
func (e *execution) hangUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	defer context.AfterFunc(ctx, e.closeStreams)()
	e.readers.Wait()
	e.closeStreams()
}

func (e *execution) closeStreams() {
	for _, conn := range e.streams {
		conn.Close()
	}
}
