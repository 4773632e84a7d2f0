package proxy

import (
	"cmp"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stream is one direction of a relayed connection. It holds a buffer only between a read and the write that follows.
type stream struct {
	to, from syscall.RawConn
	// tryRead and tryWrite are the methods readOnce and writeRest. They are bound once, as a closure for each message
	// would be garbage.
	tryRead, tryWrite func(fd uintptr) (isDone bool)

	buffer *[relayBuffer]byte
	// unwritten is the part of buffer that has been read, and has yet to be written.
	unwritten []byte
	// err is the error of the last system call.
	err error
}

func newStream(to, from *net.TCPConn) (*stream, error) {
	s := new(stream)
	s.tryRead = s.readOnce
	s.tryWrite = s.writeRest
	var toErr, fromErr error
	s.to, toErr = to.SyscallConn()
	s.from, fromErr = from.SyscallConn()
	return s, cmp.Or(toErr, fromErr)
}

// read waits for bytes, and returns how many have come. That is 0 at the end of the stream.
func (s *stream) read() (int, error) {
	err := s.from.Read(s.tryRead)
	if err != nil {
		return 0, err
	}
	return len(s.unwritten), s.err
}

func (s *stream) readOnce(fd uintptr) (isDone bool) {
	s.buffer = relayBuffers.Get().(*[relayBuffer]byte)
	var n int
	n, s.err = transfer(unix.SYS_READ, fd, s.buffer[:])
	s.unwritten = s.buffer[:n]
	if n == 0 {
		s.releaseBuffer()
	}
	return s.err != unix.EAGAIN //nolint:errorlint // transfer never wraps an error
}

// write passes on all that read has got.
func (s *stream) write() error {
	err := s.to.Write(s.tryWrite)
	s.releaseBuffer()
	return cmp.Or(err, s.err)
}

func (s *stream) writeRest(fd uintptr) (isDone bool) {
	for s.err = nil; s.err == nil && len(s.unwritten) > 0; {
		var n int
		n, s.err = transfer(unix.SYS_WRITE, fd, s.unwritten)
		s.unwritten = s.unwritten[n:]
	}
	return s.err != unix.EAGAIN //nolint:errorlint // transfer never wraps an error
}

func (s *stream) releaseBuffer() {
	relayBuffers.Put(s.buffer)
	s.buffer = nil
	s.unwritten = nil
}

// pending returns how many bytes can be read at once. After an error it returns 0, and the next read reports that.
func (s *stream) pending() (n int) {
	_ = s.from.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	return n
}

// transfer reads or writes a non-blocking socket. Such a call never waits, and no signal interrupts it, so Go's
// scheduler need not be told of it. The scheduler would often hand the processor to another thread during a write, as
// on loopback that also runs the receiver's side of TCP.
func transfer(call, fd uintptr, bytes []byte) (int, error) {
	n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
