package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"
)

// ExecRequest is the body of POST /v1/exec.
type ExecRequest struct {
	// Command is the program and its arguments. No shell reads it.
	Command []string `json:"command"`
	// ServiceContext names a service whose environment, owner and directory
	// are the defaults.
	ServiceContext string            `json:"service-context,omitempty"`
	Environment    map[string]string `json:"environment,omitempty"`
	WorkingDir     string            `json:"working-dir,omitempty"`
	Owner
	// Timeout, if set, is how long the command may run before the daemon kills it.
	Timeout Duration `json:"timeout,omitempty"`
	// Terminal sends the output through a pseudo-terminal of Width by Height.
	Terminal bool `json:"terminal,omitempty"`
	Width    int  `json:"width,omitempty"`
	Height   int  `json:"height,omitempty"`
	// Interactive makes that terminal the command's stdin too.
	Interactive bool `json:"interactive,omitempty"`
	// SplitStderr gives stderr a websocket of its own.
	SplitStderr bool `json:"split-stderr,omitempty"`
}

// ExecResult answers an [ExecRequest], with the values that the daemon will
// use. The command starts once its task's websockets are connected.
type ExecResult struct {
	TaskID      string            `json:"task-id"`
	Environment map[string]string `json:"environment"`
	WorkingDir  string            `json:"working-dir"`
}

// ExecSocket names one of an exec's websockets.
type ExecSocket string

// The websockets of an exec.
const (
	SocketControl ExecSocket = "control"
	SocketStdio   ExecSocket = "stdio"
	SocketStderr  ExecSocket = "stderr"
)

// ExecMessage is a text frame on one of an exec's websockets.
type ExecMessage struct {
	Command ExecCommand `json:"command"`
	Signal  *ExecSignal `json:"signal,omitempty"`
	Resize  *ExecResize `json:"resize,omitempty"`
}

// ExecCommand is the verb of an [ExecMessage].
type ExecCommand string

// The values of [ExecCommand].
const (
	// ExecCommandSignal sends a signal to the command. It goes on the control socket.
	ExecCommandSignal ExecCommand = "signal"
	// ExecCommandResize resizes the command's terminal. It goes on the control socket.
	ExecCommandResize ExecCommand = "resize"
	// ExecCommandEnd marks the end of a stream, in either direction.
	ExecCommandEnd ExecCommand = "end"
)

// ExecSignal is a signal for the command.
type ExecSignal struct {
	// Name is the signal's name, such as "SIGINT".
	Name string `json:"name"`
}

// ExecResize is a new size for the command's terminal, in characters.
type ExecResize struct {
	Width  int `json:"width"`
	Height int `json:"height"`
}

// streamBlock is the most that is read or written at once on an exec's streams.
const streamBlock = 64 << 10

// Streams connects a command to the caller. A nil Stdin is empty, and a nil
// Stdout discards. With a nil Stderr, the command's stderr goes to Stdout, in
// the order written.
type Streams struct {
	// Stdin is read until it ends. A Read that is blocked is not interrupted when the command ends.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command that runs under the daemon. Call [Process.Wait] or
// [Process.Detach] to release it.
type Process struct {
	// ChangeID names the change that records the command.
	ChangeID string

	client  *Client
	sockets []*websocket.Conn
	// output counts the goroutines that copy stdout and stderr.
	output sync.WaitGroup

	// mu guards writes to the control socket, and outputErr.
	mu      sync.Mutex
	control *websocket.Conn
	// outputErr is the first error in copying the command's output.
	outputErr error
}

// Exec starts a command under the daemon. It sets req.SplitStderr if streams
// has a Stderr. The context covers only the start, and not the command's run.
func (c *Client) Exec(ctx context.Context, req ExecRequest, streams Streams) (*Process, error) {
	req.SplitStderr = streams.Stderr != nil
	var result ExecResult
	changeID, err := c.postForChange(ctx, "/v1/exec", req, &result)
	if err != nil {
		return nil, err
	}

	// The command starts once its streams are connected, so the control socket is connected before them.
	names := []ExecSocket{SocketControl, SocketStdio}
	if req.SplitStderr {
		names = append(names, SocketStderr)
	}
	p := &Process{ChangeID: changeID, client: c}
	for _, name := range names {
		socket, err := c.dialTask(ctx, result.TaskID, name)
		if err != nil {
			p.close()
			return nil, err
		}
		p.sockets = append(p.sockets, socket)
	}

	p.control = p.sockets[0]
	go sendInput(p.sockets[1], cmp.Or[io.Reader](streams.Stdin, strings.NewReader("")))
	p.output.Go(func() { p.receive(p.sockets[1], cmp.Or(streams.Stdout, io.Discard)) })
	if req.SplitStderr {
		p.output.Go(func() { p.receive(p.sockets[2], streams.Stderr) })
	}
	return p, nil
}

// dialTask connects one of the websockets of an exec's task.
func (c *Client) dialTask(ctx context.Context, taskID string, name ExecSocket) (*websocket.Conn, error) {
	req := c.newRequest(ctx, http.MethodGet, "/v1/tasks/"+taskID+"/websocket/"+string(name), nil, nil)
	req.URL.Scheme = strings.Replace(req.URL.Scheme, "http", "ws", 1)
	dialer := websocket.Dialer{NetDialContext: c.transport.DialContext, TLSClientConfig: c.transport.TLSClientConfig}
	if name == SocketStdio {
		dialer.WriteBufferSize = streamBlock
	}
	socket, resp, err := dialer.DialContext(ctx, req.URL.String(), req.Header)
	c.trace(req, resp, err)
	switch {
	case errors.Is(err, websocket.ErrBadHandshake):
		return nil, refusal(resp)
	case err != nil:
		return nil, connectionError(ctx, err)
	}
	return socket, nil
}

// sendInput copies stdin to the command. Errors only end the copy: a command
// need not read all its input, and Wait reports a lost connection.
func sendInput(socket *websocket.Conn, stdin io.Reader) {
	block := make([]byte, streamBlock)
	for {
		n, err := stdin.Read(block)
		if n > 0 && socket.WriteMessage(websocket.BinaryMessage, block[:n]) != nil {
			return
		}
		if err != nil {
			_ = socket.WriteJSON(ExecMessage{Command: ExecCommandEnd})
			return
		}
	}
}

// receive copies one stream of output to w. After an error it closes the websockets, which makes the daemon kill the
// command. The command would otherwise block for ever on a full pipe.
func (p *Process) receive(socket *websocket.Conn, w io.Writer) {
	if err := copyOutput(socket, sink{w}); err != nil {
		p.mu.Lock()
		p.outputErr = cmp.Or(p.outputErr, err)
		p.mu.Unlock()
		p.close()
	}
}

func copyOutput(socket *websocket.Conn, w io.Writer) error {
	block := make([]byte, streamBlock)
	for {
		kind, frame, err := socket.NextReader()
		if err != nil {
			return err
		}
		// The only text message on an output stream is "end".
		if kind == websocket.TextMessage {
			return nil
		}
		if _, err := io.CopyBuffer(w, frame, block); err != nil {
			return err
		}
	}
}

// Wait returns the command's exit code, or 128+N if signal N ended it, once
// all its output is written. A command that timed out or never ran gives a
// [*ChangeFailedError]. Cancelling ctx kills the command.
func (p *Process) Wait(ctx context.Context) (exitCode int, err error) {
	defer p.close()
	defer context.AfterFunc(ctx, p.close)()

	p.output.Wait()
	if err := localCause(p.outputErr); err != nil {
		return -1, fmt.Errorf("cannot write the command's output: %w", err)
	}
	// The change's error is preferred to that of a broken stream, because it may say why the stream broke.
	change, err := p.client.WaitChange(ctx, p.ChangeID)
	switch {
	case err != nil:
		return -1, err
	case p.outputErr != nil:
		return -1, connectionError(ctx, p.outputErr)
	case len(change.Tasks) == 0 || change.Tasks[0].Data.ExitCode == nil:
		return -1, fmt.Errorf("cannot find an exit code in change %s", p.ChangeID)
	}
	return *change.Tasks[0].Data.ExitCode, nil
}

// Signal sends a signal, such as "SIGINT", to the command.
func (p *Process) Signal(name string) error {
	return p.sendControl(ExecMessage{Command: ExecCommandSignal, Signal: &ExecSignal{name}})
}

// Resize sets the size of the command's terminal.
func (p *Process) Resize(width, height int) error {
	return p.sendControl(ExecMessage{Command: ExecCommandResize, Resize: &ExecResize{width, height}})
}

func (p *Process) sendControl(message ExecMessage) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.control.WriteJSON(message); err != nil {
		return &ConnectionError{err}
	}
	return nil
}

// Detach disconnects from the command, and leaves it running.
func (p *Process) Detach() error {
	defer p.close()
	closeFrame := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if err := p.control.WriteControl(websocket.CloseMessage, closeFrame, time.Time{}); err != nil {
		return &ConnectionError{err}
	}
	return nil
}

// close closes the websockets. The daemon then kills the command, unless Detach has sent a close frame first.
func (p *Process) close() {
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
}
