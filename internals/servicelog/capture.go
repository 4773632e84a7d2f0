package servicelog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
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
	// File is the write end of the pipe, which blocks, as programs expect. The caller
	// passes it to the process, and then closes it whether or not the spawn worked.
	File *os.File

	hub     *Hub
	service *service
	id      uint32

	reading   sync.Mutex // held from a read until its bytes are stored
	pipe      int        // the read end, or -1 once that is closed
	fullReads int

	// Guarded by hub.mu.
	line  unfinished
	timer *time.Timer // runs until line.due
	tail  tail
}

// Capture makes the pipe for one process of a service. It is read in the background
// until every process that holds it has let go.
func (h *Hub) Capture(name string) (*Capture, error) {
	c := &Capture{hub: h, id: h.lastID.Add(1)}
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
	c.service.live = append(c.service.live, c)
	c.service.removed = false
	h.captures[c.id] = c
	return c, nil
}

func (c *Capture) open() error {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	c.pipe, c.File = fds[0], os.NewFile(uintptr(fds[1]), "|1")
	if err := cmp.Or(unix.SetNonblock(c.pipe, true), c.hub.poller.control(unix.EPOLL_CTL_ADD, c.pipe, c.id)); err != nil {
		return errors.Join(err, unix.Close(c.pipe), c.File.Close())
	}
	return nil
}

// Tail returns the last lines written to this capture, including those still in the pipe, and whether others
// came before them. They are at most 100 lines and 16 KiB, whatever the ring keeps. It never waits.
func (c *Capture) Tail() (lines []string, more bool) {
	if e := c.hub.echo; e == nil || !e.overfull() {
		c.catchUp()
	}
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	return c.tail.lines()
}

// readNext reads once, when the echo has room, and ends the capture at the end of its pipe.
func (c *Capture) readNext() {
	if c.hub.echo != nil {
		c.hub.echo.waitForRoom()
	}
	if _, err := c.read(); err != nil && !errors.Is(err, unix.EAGAIN) {
		c.end()
	}
}

// catchUp stores what is in the pipe now, and no more: its writer may never pause.
func (c *Capture) catchUp() {
	c.reading.Lock() // lets a read that is under way store its bytes
	waiting, err := unix.IoctlGetInt(c.pipe, unix.TIOCINQ)
	c.reading.Unlock()
	for n := 0; waiting > 0 && err == nil; waiting -= n {
		n, err = c.read()
	}
}

// read stores the result of one read, which does not block.
func (c *Capture) read() (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	buffer := readBuffers.Get().(*[readSize]byte)
	defer readBuffers.Put(buffer)
	n, err := unix.Read(c.pipe, buffer[:])
	switch {
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	case n == readSize:
		c.fullReads++
		if c.fullReads == chattyReads {
			_, _ = unix.FcntlInt(uintptr(c.pipe), unix.F_SETPIPE_SZ, chattyPipeSize) // only an optimisation
		}
	}
	c.store(buffer[:n], time.Now())
	return n, nil
}

// end closes the pipe and finishes the last line. It may be called twice.
func (c *Capture) end() {
	h := c.hub
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.pipe < 0 {
		return
	}
	// Closing alone would leave it polled, while a child between fork and exec has a copy.
	_ = h.poller.control(unix.EPOLL_CTL_DEL, c.pipe, c.id)
	unix.Close(c.pipe)
	c.pipe = -1

	h.mu.Lock()
	defer h.mu.Unlock()
	if len(c.line.text) > 0 {
		c.finishLine([]byte{'\n'})
	}
	c.line = unfinished{}
	delete(h.captures, c.id)
	c.service.live = slices.DeleteFunc(c.service.live, func(other *Capture) bool { return other == c })
	h.release(c.service)
}
