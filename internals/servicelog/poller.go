package servicelog

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// poller lets one goroutine read every pipe. A goroutine for each took an eighth of
// the memory of 1,000 idle services.
type poller struct {
	epoll *os.File
	conn  syscall.RawConn
}

// newPoller makes an epoll instance. The runtime's poller waits on that, so no thread has to.
func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // SetReadDeadline fails too if this has
	epoll := os.NewFile(uintptr(fd), "epoll")
	conn, err := epoll.SyscallConn()
	if err = cmp.Or(err, epoll.SetReadDeadline(time.Time{})); err != nil {
		epoll.Close()
		return nil, err
	}
	return &poller{epoll, conn}, nil
}

// control adds a pipe under an id, or deletes it.
func (p *poller) control(op, pipe int, id uint32) (err error) {
	closed := p.conn.Control(func(fd uintptr) {
		err = unix.EpollCtl(int(fd), op, pipe, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(id)})
	})
	return cmp.Or(closed, err)
}

// run calls read for each pipe in turn that has output or has ended, until epoll is closed.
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
