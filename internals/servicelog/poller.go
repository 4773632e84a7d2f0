package servicelog

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// poller lets one goroutine read every pipe. With a goroutine for each pipe, those goroutines took
// an eighth of the daemon's memory with 1,000 idle services.
type poller struct {
	epoll *os.File
	conn  syscall.RawConn
}

// newPoller makes an epoll instance. Go's own poller waits for that instance to become readable, so
// no thread is blocked in epoll_wait.
func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	// If this fails, SetReadDeadline fails below, and reports that Go's poller cannot use the file.
	_ = unix.SetNonblock(fd, true)
	epoll := os.NewFile(uintptr(fd), "epoll")
	conn, err := epoll.SyscallConn()
	if err := cmp.Or(err, epoll.SetReadDeadline(time.Time{})); err != nil {
		epoll.Close()
		return nil, err
	}
	return &poller{epoll, conn}, nil
}

// control adds a pipe to the epoll instance under an id, or deletes the pipe, as op says.
func (p *poller) control(op, pipe int, id uint32) (err error) {
	closed := p.conn.Control(func(fd uintptr) {
		err = unix.EpollCtl(int(fd), op, pipe, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(id)})
	})
	return cmp.Or(closed, err)
}

// run calls read with the id of each pipe that has output or has ended, one at a time. It returns
// when the epoll instance is closed.
func (p *poller) run(read func(id uint32)) {
	var events [32]unix.EpollEvent
	var ready int
	anyReady := func(fd uintptr) bool {
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			ready, err = unix.EpollWait(int(fd), events[:], 0)
		}
		return ready > 0
	}
	for p.conn.Read(anyReady) == nil {
		for _, event := range events[:ready] {
			read(uint32(event.Fd))
		}
	}
}
