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

// blockSize empties a full pipe in one read. That matters beyond speed: ops
// decodes each frame by itself, so a frame should not split what was one write.
const blockSize = 64 << 10

// terminalCapacity is more than the kernel buffers for a pseudo-terminal.
const terminalCapacity = 128 << 10

// blocks spares a short command the cost of new buffers.
var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

// output is the daemon's end of a command's stdout or stderr.
type output struct{ file *os.File }

// sendTo sends each read as one frame, and then the end marker. A slow client
// holds the command up. One that has left does not: its output is dropped,
// once failed has returned.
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
	for err == nil { // until end of file, which a terminal reports as EIO
		var n int
		n, err = o.file.Read(block[:])
		send(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// All that the leader wrote is buffered by now. Taking no more than fits
		// in the buffer keeps a talkative background child from going on for ever.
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

// finish tells sendTo that the leader has exited: it is to send what has been
// written, and not wait for other holders of the pipe.
func (o output) finish() {
	_ = o.file.SetReadDeadline(time.Now()) // pipes and terminals take deadlines
}

// discard drops what is written until nobody holds the other end, or ctx ends.
// Closing ours at once would kill a background child at its next write.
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
