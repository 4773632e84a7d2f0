package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/logger"
)

// These limits apply to every connection, an admin's too. docs/guarantees.md states them.
const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	// maxStreamsPerConn is how many requests an HTTP/2 connection may have in progress.
	maxStreamsPerConn = 32
	// maxBuffered is how much of its requests' bodies an HTTP/2 connection takes in before a handler reads them.
	maxBuffered = 1 << 20
	// maxFrameSize is the smallest that HTTP/2 allows, because net/http allocates a frame's buffer as soon as it has
	// read the frame's header.
	maxFrameSize = 16 << 10
	// drainTimeout is how long open requests get to finish at shutdown.
	drainTimeout = time.Second
)

// server serves one handler on the unix socket, and on the HTTP and HTTPS addresses if there are any.
type server struct {
	http      http.Server
	limits    *limits
	listeners []net.Listener
	serving   sync.WaitGroup
}

// addListener registers a listener for serve. The config is nil unless the listener is for HTTPS.
func (s *server) addListener(listener net.Listener, via transport, config *tls.Config) {
	listener = limitedListener{listener, s.limits, via}
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	s.listeners = append(s.listeners, listener)
}

// serve starts to accept connections on every listener, and returns at once.
func (s *server) serve(handler http.Handler, errorLog *logger.Logger) {
	s.http.Handler = handler
	s.http.MaxHeaderBytes = maxHeaderBytes
	s.http.ReadHeaderTimeout = headerTimeout
	s.http.IdleTimeout = idleTimeout
	s.http.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams:          maxStreamsPerConn,
		MaxReadFrameSize:              maxFrameSize,
		MaxReceiveBufferPerConnection: maxBuffered,
	}
	s.http.ErrorLog = log.New(lineWriter{errorLog}, "", 0)
	s.http.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, unwrap(c))
	}
	s.http.ConnState = func(c net.Conn, state http.ConnState) { unwrap(c).stateChanged(state) }
	for _, listener := range s.listeners {
		s.serving.Go(func() {
			if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				errorLog.Printf("Cannot serve on %s: %v", listener.Addr(), err)
			}
		})
	}
}

// close stops listening, which removes the socket, and gives open requests drainTimeout to finish.
func (s *server) close() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
	s.serving.Wait()
	// If the daemon failed to start, serve was never called, and net/http does not know of the listeners.
	for _, listener := range s.listeners {
		listener.Close()
	}
}

// limitedListener is a listener whose connections count against the caps in limits.go.
type limitedListener struct {
	net.Listener
	limits *limits
	via    transport
}

// Accept retries through a shortage of descriptors or memory. Left to itself, net/http stops serving on some of those
// errors, and waits up to a second on others.
func (l limitedListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err == nil {
			return newConn(accepted, l.via, l.limits), nil
		}
		if !errors.As(err, new(unix.Errno)) {
			return nil, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// lineWriter sends the lines of net/http's error log to the daemon's log.
type lineWriter struct{ log *logger.Logger }

func (w lineWriter) Write(line []byte) (int, error) {
	w.log.Printf("%s", strings.TrimSpace(string(line)))
	return len(line), nil
}
