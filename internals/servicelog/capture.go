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
	// readSize is what a pipe holds by default.
	readSize = 64 << 10
	// After chattyReads reads have found a pipe full, the pipe is enlarged to chattyPipeSize, so
	// that its writer blocks less often. Other pipes keep their size, because each user has a quota
	// of pipe memory.
	chattyReads    = 16
	chattyPipeSize = 256 << 10
)

// readBuffers are borrowed for one read, so an idle capture holds none.
var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// Capture collects the stdout and stderr of one process and its descendants, through one pipe.
type Capture struct {
	// File is the write end of the pipe. It is in blocking mode, as programs expect. The caller
	// passes it to the process, and then closes it whether or not the spawn worked.
	File *os.File

	hub     *Hub
	service *service
	id      uint32
	tag     replicaTag

	// reading is held from a read of the pipe until its bytes are stored, which keeps the output in
	// order. It guards pipe and fullReads.
	reading sync.Mutex
	// pipe is the read end, or -1 once the read end is closed.
	pipe      int
	fullReads int

	// The remaining fields are guarded by hub.mu.
	line unfinished
	// timer passes the unfinished line on, at line.due, to those who follow the output.
	timer *time.Timer
	tail  tail
}

// Capture makes the pipe for one process of a service. The Hub reads the pipe in the background
// until every process has closed the write end. replica is the number of the process's copy, from 0
// to 255, or nil for a service without replicas. All the copies share the service's buffer.
func (h *Hub) Capture(name string, replica *int) (*Capture, error) {
	c := &Capture{hub: h, id: h.lastID.Add(1)}
	if replica != nil {
		if *replica < 0 || *replica > maxReplica {
			return nil, fmt.Errorf("cannot capture the output of service %q: no copy has the number %d", name, *replica)
		}
		c.tag = replicaTag(*replica + 1)
	}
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

// origin returns the origin of output that began to arrive at a time, in Unix nanoseconds.
func (c *Capture) origin(time int64) origin {
	return origin{service: c.service.name, time: time, capture: c.id, tag: c.tag}
}

func (c *Capture) open() error {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe", err)
	}
	c.pipe = fds[0]
	c.File = os.NewFile(uintptr(fds[1]), "|1")
	err := cmp.Or(unix.SetNonblock(c.pipe, true), c.hub.poller.control(unix.EPOLL_CTL_ADD, c.pipe, c.id))
	if err != nil {
		return errors.Join(err, unix.Close(c.pipe), c.File.Close())
	}
	return nil
}

// Tail returns the last lines written to this capture, including lines that are still in the pipe,
// and reports whether earlier lines were left out. The result is at most 100 lines and 16 KiB,
// whatever the size of the ring that buffers the service's newest lines. Tail never waits for the
// process or for stdout.
func (c *Capture) Tail() (lines []string, more bool) {
	if e := c.hub.echo; e == nil || !e.overfull() {
		c.catchUp()
	}
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	return c.tail.lines()
}

// readNext waits until the echo (the copy to the daemon's stdout) has room, and then reads the pipe
// once. At end of file it ends the capture.
func (c *Capture) readNext() {
	if c.hub.echo != nil {
		c.hub.echo.waitForRoom()
	}
	if _, err := c.read(); err != nil && !errors.Is(err, unix.EAGAIN) {
		c.end()
	}
}

// catchUp stores the bytes that are in the pipe now. It does not read until the pipe is empty,
// because the writer may never pause.
func (c *Capture) catchUp() {
	// Taking the lock lets a read that is under way store its bytes first.
	c.reading.Lock()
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
			// This is only an optimisation, so a failure does not matter.
			_, _ = unix.FcntlInt(uintptr(c.pipe), unix.F_SETPIPE_SZ, chattyPipeSize)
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
	// Closing the pipe would not remove it from epoll while a child, between its fork and its exec,
	// has a copy of the descriptor.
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
