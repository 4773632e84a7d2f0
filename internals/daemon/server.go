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
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxStrangers   = 512
	// drainTimeout is how long open requests get at shutdown.
	drainTimeout = time.Second
)

// transport is how a connection arrived, in the words of the request log.
type transport string

const (
	unixSocket transport = "http+unix"
	plainHTTP  transport = "http"
	secureHTTP transport = "https"
)

// peer is the other end of a connection.
type peer struct {
	transport transport
	uid       *uint32 // on the unix socket
	// authenticated exempts the connection from the limit on strangers.
	authenticated func()
}

type peerKey struct{}

func peerOf(r *http.Request) *peer { return r.Context().Value(peerKey{}).(*peer) }

// server serves one handler on every listener.
type server struct {
	http      http.Server
	listeners []net.Listener
	serving   sync.WaitGroup
	// strangers have not authenticated. The bound on everyone keeps descriptors for the services.
	strangers, everyone crowd
}

func (s *server) serve(handler http.Handler, errorLog *logger.Logger) {
	files := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	s.strangers.limit, s.everyone.limit = int(min(maxStrangers, files.Cur/4)), int(min(math.MaxInt32, files.Cur/2))
	s.http.Handler = handler
	s.http.MaxHeaderBytes, s.http.ReadHeaderTimeout, s.http.IdleTimeout = maxHeaderBytes, headerTimeout, idleTimeout
	s.http.ErrorLog = log.New(lineWriter{errorLog}, "", 0)
	s.http.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, peerKey{}, s.greet(conn))
	}
	s.http.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			s.strangers.remove(conn)
			s.everyone.remove(conn)
		}
	}
	for _, listener := range s.listeners {
		s.serving.Go(func() {
			if err := s.http.Serve(patientListener{listener}); !errors.Is(err, http.ErrServerClosed) {
				errorLog.Printf("Cannot serve on %s: %v", listener.Addr(), err)
			}
		})
	}
}

func (s *server) greet(conn net.Conn) *peer {
	p := &peer{transport: plainHTTP, authenticated: func() { s.strangers.remove(conn) }}
	switch conn := conn.(type) {
	case *tls.Conn:
		p.transport = secureHTTP
	case *net.UnixConn:
		p.transport, p.uid = unixSocket, peerUID(conn)
	}
	if p.uid == nil || !isPrivileged(*p.uid) {
		s.strangers.add(conn)
	}
	s.everyone.add(conn)
	return p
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

// patientListener outlasts a shortage of descriptors or memory. The server
// itself gives up on some of those errors, and waits up to a second on others.
type patientListener struct{ net.Listener }

func (l patientListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if errno := unix.Errno(0); !errors.As(err, &errno) {
			return conn, err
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
