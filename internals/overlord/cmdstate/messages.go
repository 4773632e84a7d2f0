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

// This file handles what the client sends: input on the streams, and requests on the control
// socket, the websocket for signals and terminal sizes.

// maxMessage is how many bytes of a text frame are read.
const maxMessage = 4 << 10

// receive copies a stream's binary frames to input, and closes input when the client sends the end
// marker. It keeps reading until the connection ends, and drops any further data, so that the
// client is never stuck in a write. If input is nil, all data is dropped.
//
// If the connection ends without a close frame, receive calls broke before it closes input.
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
		case closedCleanly(err):
			return
		case err != nil:
			broke()
			return
		case kind == websocket.TextMessage:
			if message, err := decodeMessage(frame); err != nil {
				e.logSkipped(err)
			} else if message.Command != client.ExecCommandEnd {
				e.logSkipped(fmt.Errorf("command %q is not for a stream", message.Command))
			} else {
				endInput()
			}
		case input != nil:
			// An error needs no handling. Either the command has stopped reading its input, or the
			// connection has failed and the next read will say so.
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

// serveControl carries out the requests on the control socket for as long as the leader (the
// command's first process) lives. The client need not connect that socket. If the socket breaks,
// the client is lost, and the command is killed.
func (e *execution) serveControl(p *process.Process, t *terminal) {
	defer close(e.controlEnded)
	var conn *websocket.Conn
	select {
	case conn = <-e.sockets[client.SocketControl].conn:
	case <-e.leaderEnded:
		return
	}
	e.readers.Go(func() {
		<-e.leaderEnded
		conn.Close()
	})
	for {
		_, frame, err := conn.NextReader()
		if err != nil {
			if !closedCleanly(err) {
				killForLostClient(p)
			}
			return
		}
		message, err := decodeMessage(frame)
		if err == nil {
			err = applyControl(message, p, t)
		}
		if err != nil && !errors.Is(err, process.ErrEnded) {
			e.logSkipped(err)
		}
	}
}

// streamBroke handles a stream that ended without a close frame. If the client has a control
// socket, that socket decides whether the client is lost. Otherwise the broken stream does, and the
// command is killed.
func (e *execution) streamBroke(p *process.Process) {
	if !e.awaitControl() {
		killForLostClient(p)
	}
}

// awaitControl is called when a stream has broken. If the client has a control socket, awaitControl
// waits briefly for that socket to break too, and returns true.
//
// The sockets of a killed client break in any order. If the command saw its stream end first, the
// leader might exit, and the rest of its group would then be spared as if the leader had left it
// running on purpose.
func (e *execution) awaitControl() (connected bool) {
	connected = e.sockets[client.SocketControl].claimed.Load()
	if connected {
		await(e.controlEnded, lossGrace)
	}
	return connected
}

// killForLostClient kills the group of a command whose client is lost. It does nothing once the
// leader has exited, because any processes that the leader left running were meant to stay.
func killForLostClient(p *process.Process) {
	if p.Signal(0) == nil {
		// The group may have just ended, and there is no client to tell of a failure.
		_ = p.SignalGroup(unix.SIGKILL)
	}
}

// closedCleanly reports whether a read failed because the client sent a close frame.
func closedCleanly(err error) bool {
	closed, ok := errors.AsType[*websocket.CloseError](err)
	return ok && closed.Code != websocket.CloseAbnormalClosure
}

// applyControl carries out one message from the control socket. t is nil if the command has no
// terminal.
func applyControl(message client.ExecMessage, p *process.Process, t *terminal) error {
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

func (e *execution) logSkipped(reason error) {
	e.manager.log.Printf("Exec %s: cannot act on a message: %v", e.id, reason)
}
