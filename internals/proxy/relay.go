package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// This file passes bytes between two connections, for mode tcp and for HTTP connections that have been upgraded.

// lastWordsTime is how long a client has, after its server's process has ended, to take what is left and hang up.
const lastWordsTime = 30 * time.Second

func (p *Port) serveTCP() {
	for {
		client, err := p.accept()
		if err != nil {
			return
		}
		go p.serveTCPClient(client)
	}
}

func (p *Port) serveTCPClient(client *net.TCPConn) {
	defer p.release()
	defer client.Close()
	server, err := p.connect(context.Background(), originOf(client), false)
	if err != nil {
		return
	}
	defer server.backend.endWork()
	defer server.close()
	relay(client, server)
}

// relay passes bytes both ways until both have ended. An orderly end of one way is passed on as a half-close, and
// the failure of one connection as a reset of the other.
func relay(client *net.TCPConn, server *serverConn) {
	stopWatching := context.AfterFunc(server.backend.gone, func() {
		// The server's end needs the deadline too, as a child of the process may keep it open. If these calls fail,
		// the connection has been closed, which is all that the deadline is for.
		deadline := time.Now().Add(server.backend.lastWords)
		_ = client.SetDeadline(deadline)
		_ = server.SetDeadline(deadline)
	})
	defer stopWatching()

	splices := &server.backend.budget.splices
	var toServer sync.WaitGroup
	toServer.Go(func() {
		// If it is the server that has failed, the other way finds that out once it has passed on the last bytes.
		if readErr, _ := pump(server.TCPConn, client, splices); readErr != nil {
			abort(server.TCPConn)
			abort(client)
		}
	})
	readErr, writeErr := pump(client, server.TCPConn, splices)
	if readErr != nil || writeErr != nil {
		abort(client)
		abort(server.TCPConn)
	}
	toServer.Wait()
}

// pump copies from one connection to another, and then half-closes the latter. While it waits for bytes it holds no
// buffer and no pipe, so an idle connection costs little. io.Copy would hold a pipe throughout.
func pump(to, from *net.TCPConn, splices *slots) (readErr, writeErr error) {
	source, err := newSource(from)
	if err != nil {
		return err, nil
	}
	for {
		buffer, n, err := source.read()
		if err != nil {
			return err, nil
		}
		if n == 0 {
			relayBuffers.Put(buffer)
			return nil, to.CloseWrite()
		}
		_, err = to.Write(buffer[:n])
		relayBuffers.Put(buffer)
		// Small messages are quickest through a buffer. A full one is the sign of a bulk transfer.
		if err == nil && n == relayBuffer && splices.take() {
			err = splicePending(to, from, source)
			splices.give()
		}
		if err != nil {
			return nil, err
		}
	}
}

// splicePending has the kernel move bytes between two connections, for as long as some are waiting to be read.
func splicePending(to, from *net.TCPConn, source *source) error {
	for pending := source.pending(); pending > 0; pending = source.pending() {
		if _, err := io.CopyN(to, from, int64(pending)); err != nil {
			return err
		}
	}
	return nil
}

// source is the reading side of a connection.
type source struct {
	raw syscall.RawConn
	// tryRead is the method try. It is bound once, as a closure for each read would be garbage.
	tryRead func(fd uintptr) (isDone bool)
	// buffer, n and err are the result of the last try.
	buffer *[relayBuffer]byte
	n      int
	err    error
}

func newSource(conn *net.TCPConn) (*source, error) {
	raw, err := conn.SyscallConn()
	s := &source{raw: raw}
	s.tryRead = s.try
	return s, err
}

// read waits for bytes, and returns them in a buffer that the caller must put back. n is 0 at the end of the stream.
func (s *source) read() (buffer *[relayBuffer]byte, n int, err error) {
	if err := s.raw.Read(s.tryRead); err != nil {
		return nil, 0, err
	}
	buffer = s.buffer
	s.buffer = nil
	return buffer, s.n, s.err
}

func (s *source) try(fd uintptr) (isDone bool) {
	s.buffer = relayBuffers.Get().(*[relayBuffer]byte)
	// The socket is non-blocking, so no signal can interrupt this.
	s.n, s.err = unix.Read(int(fd), s.buffer[:])
	if s.err != nil {
		relayBuffers.Put(s.buffer)
		s.buffer = nil
	}
	return !errors.Is(s.err, unix.EAGAIN)
}

// pending returns how many bytes can be read at once. After an error it returns 0, and the next read reports that.
func (s *source) pending() (n int) {
	_ = s.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	return n
}
