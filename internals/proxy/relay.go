package proxy

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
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
	server, err := p.connect(context.Background(), originOf(client), never, nil)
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
	s, err := newStream(to, from)
	if err != nil {
		return err, nil
	}
	for {
		n, err := s.read()
		if err != nil {
			return err, nil
		}
		if n == 0 {
			return nil, to.CloseWrite()
		}
		err = s.write()
		// Small messages are quickest through a buffer. A full one is the sign of a bulk transfer.
		if err == nil && n == relayBuffer && splices.take() {
			err = splicePending(to, from, s)
			splices.give()
		}
		if err != nil {
			return nil, err
		}
	}
}

// splicePending has the kernel move bytes between two connections, for as long as some are waiting to be read.
func splicePending(to, from *net.TCPConn, s *stream) error {
	for pending := s.pending(); pending > 0; pending = s.pending() {
		if _, err := io.CopyN(to, from, int64(pending)); err != nil {
			return err
		}
	}
	return nil
}
