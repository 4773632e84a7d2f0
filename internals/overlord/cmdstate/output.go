package cmdstate

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"
)

// blockSize is large enough to empty a full pipe in one read. This matters for more than speed:
// ops, the Python client library of the Juju orchestrator, decodes each frame separately, so what
// the command wrote at once should not be split across frames.
const blockSize = 64 << 10

// terminalCapacity is more than the kernel buffers for a pseudo-terminal.
const terminalCapacity = 128 << 10

// blocks is a pool of buffers, which spares a short command the cost of allocating them.
var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// output is the daemon's end of a command's stdout or stderr.
type output struct{ file *os.File }

// sendTo sends the result of each read as one frame, and then the end marker. A slow client slows
// the command down. A client that has gone does not: at the first failed write sendTo calls failed,
// and once that has returned, the output is dropped.
func (o output) sendTo(conn *websocket.Conn, failed func()) {
	failed = sync.OnceFunc(failed)
	block := blocks.Get().(*[blockSize]byte)
	defer blocks.Put(block)
	send := func(n int) {
		if n > 0 && conn.WriteMessage(websocket.BinaryMessage, block[:n]) != nil {
			failed()
		}
	}

	var err error
	// Read until end of file, which a terminal reports as EIO, or until finish sets a deadline.
	for err == nil {
		var n int
		n, err = o.file.Read(block[:])
		send(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// The command's first process has exited, so all that it wrote is in the kernel's buffer by now.
		// Read no more than that buffer holds, or a background process that keeps writing would prolong
		// this for ever.
		for left := o.capacity(); left > 0; {
			n := o.readBuffered(block[:])
			if n <= 0 {
				break
			}
			send(n)
			left -= n
		}
	}
	_ = sendEnd(conn)
}

// finish tells sendTo that the command's first process has exited. sendTo then sends what has already
// been written, and does not wait for other processes that hold the pipe.
func (o output) finish() {
	// This cannot fail, because pipes and terminals support deadlines.
	_ = o.file.SetReadDeadline(time.Now())
}

// discard drops what is written until no process holds the other end, or until ctx ends. Closing
// the daemon's end at once would kill a background process at its next write.
func (o output) discard(ctx context.Context) {
	defer o.file.Close()
	defer context.AfterFunc(ctx, func() { o.file.Close() })()
	_ = o.file.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, o.file)
}

// held reports whether any process still has the other end open.
func (o output) held() (held bool) {
	withDescriptor(o.file, func(fd int) {
		fds := []unix.PollFd{{Fd: int32(fd)}}
		// A signal can interrupt even a poll that does not wait, but only if there is no event to report.
		_, _ = unix.Poll(fds, 0)
		held = fds[0].Revents&unix.POLLHUP == 0
	})
	return held
}

// capacity returns the most output that the kernel can be holding in the pipe or terminal.
func (o output) capacity() int {
	capacity := terminalCapacity
	withDescriptor(o.file, func(fd int) {
		if size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil {
			capacity = size
		}
	})
	return capacity
}

// readBuffered reads without waiting, and returns 0 or less if nothing is there.
func (o output) readBuffered(block []byte) (n int) {
	withDescriptor(o.file, func(fd int) {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			n, err = unix.Read(fd, block)
		}
	})
	return n
}

func sendEnd(conn *websocket.Conn) error {
	return conn.WriteMessage(websocket.TextMessage, []byte(`{"command":"end"}`))
}
