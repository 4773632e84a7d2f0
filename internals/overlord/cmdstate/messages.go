package cmdstate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/process"
)

// maxMessage is the most that is read of a text frame.
const maxMessage = 4 << 10

// receive copies a stream's binary frames to input, which it closes at the end
// marker. It reads on until the connection ends, dropping what nobody wants, so
// that the client is never stuck in a write. A nil input wants nothing. If the
// connection ends with no close frame, it calls broke before it closes input.
func (e *execution) receive(conn *websocket.Conn, input io.WriteCloser, broke func()) {
	endInput := func() {
		if input != nil {
			input.Close()
			input = nil
		}
	}
	defer endInput()
	for {
		kind, frame, err := conn.NextReader()
		switch {
		case saidGoodbye(err):
			return
		case err != nil:
			broke()
			return
		case kind == websocket.TextMessage:
			if message, err := decodeMessage(frame); err != nil {
				e.skip(err)
			} else if message.Command != client.ExecCommandEnd {
				e.skip(fmt.Errorf("command %q is not for a stream", message.Command))
			} else {
				endInput()
			}
		case input != nil:
			// Either nobody reads input any more, or the next read fails too.
			_ = copyFrame(input, frame)
		}
	}
}

func copyFrame(input io.Writer, frame io.Reader) error {
	block := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(block)
	// The wrapper hides File.ReadFrom, which would allocate a buffer of its own.
	_, err := io.CopyBuffer(struct{ io.Writer }{input}, frame, block[:])
	return err
}

// serveControl obeys the control socket, if the client connects it, for as long
// as the leader lives.
func (e *execution) serveControl(p *process.Process, t *terminal) {
	defer close(e.controlEnded)
	var conn *websocket.Conn
	select {
	case conn = <-e.sockets[client.SocketControl].conn:
	case <-e.over:
		return
	}
	e.readers.Go(func() {
		<-e.over
		conn.Close()
	})
	for {
		_, frame, err := conn.NextReader()
		if err != nil {
			if !saidGoodbye(err) {
				abandon(p)
			}
			return
		}
		message, err := decodeMessage(frame)
		if err == nil {
			err = obey(message, p, t)
		}
		if err != nil && !errors.Is(err, process.ErrEnded) {
			e.skip(err)
		}
	}
}

// streamBroke takes a broken stream for the loss of the client, unless there is
// a control socket to say so.
func (e *execution) streamBroke(p *process.Process) {
	if !e.awaitControl() {
		abandon(p)
	}
}

// awaitControl holds back the news that a stream has broken, and reports whether
// there is a control socket. A killed client's sockets break in any order, and
// a leader that went on to exit would seem to have left its group on purpose.
func (e *execution) awaitControl() (connected bool) {
	if connected = e.sockets[client.SocketControl].claimed.Load(); connected {
		await(e.controlEnded, lossGrace)
	}
	return connected
}

// abandon kills the group of a command whose client is lost. Once the leader has
// exited, what it left running was meant to stay.
func abandon(p *process.Process) {
	if p.Signal(0) == nil {
		_ = p.SignalGroup(unix.SIGKILL) // it may have just ended
	}
}

// saidGoodbye reports whether a read failed because of a close frame.
func saidGoodbye(err error) bool {
	closed, ok := errors.AsType[*websocket.CloseError](err)
	return ok && closed.Code != websocket.CloseAbnormalClosure
}

func obey(message client.ExecMessage, p *process.Process, t *terminal) error {
	switch {
	case message.Command == client.ExecCommandSignal && message.Signal != nil:
		signal := unix.SignalNum(message.Signal.Name)
		if signal == 0 {
			return fmt.Errorf("invalid signal name %q", message.Signal.Name)
		}
		return p.Signal(signal)
	case message.Command == client.ExecCommandResize && message.Resize != nil:
		if t == nil {
			return errors.New("there is no terminal to resize")
		}
		t.resize(message.Resize.Width, message.Resize.Height)
		return nil
	}
	return fmt.Errorf("command %q is unknown, or lacks its arguments", message.Command)
}

func decodeMessage(frame io.Reader) (message client.ExecMessage, err error) {
	err = json.NewDecoder(io.LimitReader(frame, maxMessage)).Decode(&message)
	return message, err
}

func (e *execution) skip(reason error) {
	e.manager.log.Printf("Exec %s: cannot act on a message: %v", e.id, reason)
}
