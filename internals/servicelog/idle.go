package servicelog

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// idlePipes watches the pipes that have nothing to read, with one goroutine for
// all. A goroutine for each took an eighth of the memory of 1,000 idle services.
type idlePipes struct {
	mu       sync.Mutex
	epoll    *os.File // nil until the first pipe
	fd       int
	captures map[uint32]*Capture
	closed   bool
}

// watch calls c.wake once its pipe can be read, or has ended. It reports whether it will.
func (p *idlePipes) watch(c *Capture) (watching bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.epoll == nil && !p.open() {
		return false
	}
	op := unix.EPOLL_CTL_MOD
	if p.captures[c.id] == nil {
		op = unix.EPOLL_CTL_ADD
	}
	_ = c.pipe.Control(func(fd uintptr) { // fails only once the pipe is closed
		watching = unix.EpollCtl(p.fd, op, int(fd), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(c.id)}) == nil
	})
	if watching {
		p.captures[c.id] = c
	}
	return watching
}

// open makes the epoll instance. The runtime's poller waits on that, so no thread has to.
func (p *idlePipes) open() bool {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return false
	}
	_ = unix.SetNonblock(fd, true) // SetReadDeadline fails too if this has
	epoll := os.NewFile(uintptr(fd), "epoll")
	conn, err := epoll.SyscallConn()
	if err != nil || epoll.SetReadDeadline(time.Time{}) != nil {
		epoll.Close()
		return false
	}
	p.epoll = epoll
	p.fd = fd
	p.captures = make(map[uint32]*Capture)
	go func() { _ = conn.Read(p.wakeAll) }() // it returns at close
	return true
}

// wakeAll always reports false, so that the poller calls it again.
func (p *idlePipes) wakeAll(fd uintptr) bool {
	var events [32]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(fd), events[:], 0)
		if n <= 0 && err != unix.EINTR {
			return false
		}
		for _, event := range events[:max(n, 0)] {
			p.mu.Lock()
			c := p.captures[uint32(event.Fd)]
			p.mu.Unlock()
			if c != nil {
				c.wake()
			}
		}
	}
}

// forget is for a pipe that is closed, which takes it out of the epoll instance.
func (p *idlePipes) forget(c *Capture) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.captures, c.id)
}

func (p *idlePipes) close() {
	p.mu.Lock()
	p.closed = true
	epoll := p.epoll
	p.mu.Unlock()
	if epoll != nil {
		epoll.Close()
	}
}
