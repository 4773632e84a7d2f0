package servicelog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	readSize = 64 << 10 // what a pipe holds by default
	// A pipe that was found full this often is enlarged, so that its writer
	// sleeps less. Not every pipe is, as each user has a quota of pipe memory.
	chattyReads    = 16
	chattyPipeSize = 256 << 10
)

// readBuffers are borrowed for one read, so an idle capture holds none.
var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// Capture is the stdout and stderr of one process and its descendants.
type Capture struct {
	hub     *Hub
	service *service
	id      uint32
	r, w    *os.File
	pipe    syscall.RawConn // of r

	reading   sync.Mutex // held from a read until its bytes are stored
	fullReads int
	chatty    atomic.Bool // its pipe was enlarged, and it is never parked

	// Guarded by hub.mu.
	line   unfinished
	stored int64 // bytes ever put in the ring
	ended  bool
	parked bool // no goroutine drains it
}

// Capture makes the pipe for one process of a service. The caller passes File
// to the process, and then calls Start whether or not the spawn worked.
func (h *Hub) Capture(name string) (*Capture, error) {
	c := &Capture{hub: h}
	if err := c.open(); err != nil {
		return nil, fmt.Errorf("cannot capture the output of service %q: %w", name, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	c.service = h.services[name]
	if c.service == nil {
		c.service = &service{name: name}
		h.services[name] = c.service
	}
	c.service.ring.resize(int64(h.limits[name]))
	h.captures++
	c.id = h.captures
	c.service.live = append(c.service.live, c)
	c.service.removed = false
	return c, nil
}

// open makes a pipe whose write end blocks, as programs expect. That of
// os.Pipe would first be made non-blocking and registered with the poller.
func (c *Capture) open() (err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	_, err = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	c.r = os.NewFile(uintptr(fds[0]), "|0")
	c.w = os.NewFile(uintptr(fds[1]), "|1")
	if err == nil {
		err = c.r.SetReadDeadline(time.Time{}) // fails if the poller refused it
	}
	if err == nil {
		c.pipe, err = c.r.SyscallConn()
	}
	if err != nil {
		return errors.Join(err, c.r.Close(), c.w.Close())
	}
	return nil
}

// File returns the write end of the pipe. Start closes it.
func (c *Capture) File() *os.File { return c.w }

// Start closes our copy of the write end, and drains the pipe in the
// background until every process that holds it has let go.
func (c *Capture) Start() {
	_ = c.w.Close()
	if !c.park() {
		go c.drain()
	}
}

// park leaves an empty pipe with no goroutine until wake, and reports whether it
// did. An unfinished line needs one, as it is shown at a deadline.
func (c *Capture) park() bool {
	c.hub.mu.Lock()
	parked := len(c.line.text) == 0
	c.parked = parked
	c.hub.mu.Unlock()
	if parked && !c.hub.idle.watch(c) {
		return !c.unpark() // unless wake has just begun another goroutine
	}
	return parked
}

func (c *Capture) unpark() (wasParked bool) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	wasParked = c.parked
	c.parked = false
	return wasParked
}

func (c *Capture) wake() {
	if c.unpark() {
		go c.drain()
	}
}

// Tail returns the last n lines written to this capture, including those still
// in the pipe, and whether others came before them. It never waits.
func (c *Capture) Tail(n int) (lines []string, more bool) {
	if e := c.hub.echo; e == nil || !e.overfull() {
		c.catchUp()
	}
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if len(c.line.text) > 0 {
		lines = []string{string(c.line.text)}
	}
	unread := c.stored
	for m, text := range c.service.ring.backward() {
		if len(lines) >= n || unread == 0 {
			break
		}
		if m.capture == c.id {
			run := strings.TrimSuffix(text.String(), "\n")
			lines = append(strings.Split(run, "\n"), lines...)
			unread -= int64(m.size)
		}
	}
	more = unread > 0 || len(lines) > n
	lines = slices.Clone(lines[max(0, len(lines)-max(0, n)):])
	for i, line := range lines {
		lines[i] = strings.Clone(line) // so that a kept line does not pin its run
	}
	return lines, more
}

// drain reads until the pipe ends, or is empty and can be parked.
func (c *Capture) drain() {
	var readErr error
	var parked bool
	readOnce := func(fd uintptr) bool {
		_, readErr = c.read(int(fd))
		return !errors.Is(readErr, unix.EAGAIN)
	}
	readOrPark := func(fd uintptr) bool {
		if readOnce(fd) {
			return true
		}
		parked = !c.chatty.Load() && c.park()
		return parked
	}
	for readErr == nil || errors.Is(readErr, unix.EAGAIN) {
		if c.hub.echo != nil {
			c.hub.echo.waitForRoom()
		}
		switch err := c.pipe.Read(readOrPark); {
		case parked:
			return
		case errors.Is(err, os.ErrDeadlineExceeded):
			// The rest of the line may have come while we waited for the echo.
			_ = c.pipe.Control(func(fd uintptr) { readOnce(fd) })
			c.showIfDue()
		case err != nil:
			readErr = err
		}
	}
	c.end()
}

// catchUp stores what is in the pipe now, and no more: its writer may never pause.
func (c *Capture) catchUp() {
	_ = c.pipe.Control(func(fd uintptr) { // fails only once there is no pipe to read
		c.reading.Lock() // lets a read that is under way store its bytes
		waiting, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		c.reading.Unlock()
		for n := 0; waiting > 0 && err == nil; waiting -= n {
			n, err = c.read(int(fd))
		}
	})
	c.wake() // it may have left a line unfinished
}

// read stores the result of one read, which does not block.
func (c *Capture) read(fd int) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	buffer := readBuffers.Get().(*[readSize]byte)
	defer readBuffers.Put(buffer)
	n, err := unix.Read(fd, buffer[:])
	switch {
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	case n == readSize:
		c.fullReads++
		if c.fullReads == chattyReads {
			c.chatty.Store(true)
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, chattyPipeSize) // only an optimisation
		}
	}
	c.store(buffer[:n], time.Now())
	return n, nil
}

// end finishes the last line and closes the pipe. It may be called twice.
func (c *Capture) end() {
	h := c.hub
	h.mu.Lock()
	if !c.ended {
		c.ended = true
		if len(c.line.text) > 0 {
			c.finishLine([]byte{'\n'})
		}
		c.line = unfinished{}
		c.service.live = slices.DeleteFunc(c.service.live, func(other *Capture) bool { return other == c })
		h.release(c.service)
	}
	h.mu.Unlock()
	_ = c.r.Close()
	h.idle.forget(c)
}
