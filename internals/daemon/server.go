package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/logger"
)

// The limits on connections. The manual states each.
const (
	maxHeaderBytes     = 64 << 10
	headerTimeout      = 10 * time.Second
	idleTimeout        = 2 * time.Minute
	maxUnauthenticated = 512
	maxNonAdmins       = 256
	maxStreams         = 32
	// drainTimeout is how long open requests get at shutdown.
	drainTimeout = time.Second
)

// server serves one handler on every listener.
type server struct {
	http      http.Server
	listeners []net.Listener
	serving   sync.WaitGroup
	// nonAdmins are the connections of declared identities. The bound on everyone
	// keeps descriptors for the services.
	unauthenticated, nonAdmins, everyone connLimiter
	// heavy are the non-admins that hold much memory, and is bounded in bytes.
	heavy connLimiter
}

// listen adds a listener. Only one for HTTPS has a config.
func (s *server) listen(listener net.Listener, via transport, config *tls.Config) {
	listener = limitedListener{listener, s, via}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	s.listeners = append(s.listeners, listener)
}

func (s *server) serve(handler http.Handler, errorLog *logger.Logger) {
	descriptors := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors)
	s.unauthenticated.limit, s.everyone.limit = int(min(maxUnauthenticated, descriptors.Cur/4)), int(min(math.MaxInt32, descriptors.Cur/2))
	s.nonAdmins.limit, s.heavy.limit = maxNonAdmins, maxWeight
	s.http.Handler = handler
	s.http.MaxHeaderBytes, s.http.ReadHeaderTimeout, s.http.IdleTimeout = maxHeaderBytes, headerTimeout, idleTimeout
	// A frame's buffer is made on its header alone, so the frames are the smallest allowed.
	s.http.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: maxBuffered}
	s.http.ErrorLog = log.New(lineWriter{errorLog}, "", 0)
	s.http.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, unwrap(c))
	}
	s.http.ConnState = func(c net.Conn, state http.ConnState) {
		switch c := unwrap(c); state {
		case http.StateIdle:
			c.idle()
		case http.StateClosed, http.StateHijacked:
			c.cancel()
			c.leave(&s.unauthenticated, &s.nonAdmins, &s.everyone, &s.heavy)
		default:
		}
	}
	for _, listener := range s.listeners {
		s.serving.Go(func() {
			if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				errorLog.Printf("Cannot serve on %s: %v", listener.Addr(), err)
			}
		})
	}
}

func (s *server) newConn(accepted net.Conn, via transport) *conn {
	c := &conn{Conn: accepted, server: s, transport: via, requests: make(map[*http.Request]int)}
	c.kept, c.cancel = context.WithCancel(context.Background())
	if local, ok := accepted.(*net.UnixConn); ok {
		c.uid = peerUID(local)
	}
	if c.uid != nil && isPrivileged(*c.uid) {
		c.admin.Store(true)
	} else {
		s.unauthenticated.add(c, 1)
	}
	s.everyone.add(c, 1)
	return c
}

// close stops listening, which removes the socket, and lets open requests drain.
func (s *server) close() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	s.serving.Wait()
	for _, listener := range s.listeners {
		listener.Close() // those that were never served
	}
}

// limitedListener is a listener whose connections the server counts against its limits.
type limitedListener struct {
	net.Listener
	server *server
	via    transport
}

// Accept outlasts a shortage of descriptors or memory. The server itself gives
// up on some of those errors, and waits up to a second on others.
func (d limitedListener) Accept() (net.Conn, error) {
	for {
		accepted, err := d.Listener.Accept()
		if err == nil {
			return d.server.newConn(accepted, d.via), nil
		} else if errno := unix.Errno(0); !errors.As(err, &errno) {
			return nil, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// lineWriter sends net/http's complaints to the daemon's log.
type lineWriter struct{ log *logger.Logger }

func (w lineWriter) Write(line []byte) (int, error) {
	w.log.Printf("%s", strings.TrimSpace(string(line)))
	return len(line), nil
}
