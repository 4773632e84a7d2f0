package proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// This file accepts the clients of a port in mode http, and keeps each within the bounds.

// The manual states each of these bounds, so update it if one changes.
const (
	maxHeader   = 64 << 10
	largeHeader = 16 << 10
	headerTime  = 20 * time.Second
	// clientIdleTime is above the idle timeouts of the usual load balancers, so that they close a connection first.
	clientIdleTime = 15 * time.Minute
)

// quiet takes the remarks of net/http on bad clients. Anyone could otherwise fill the daemon's log with them.
var quiet = log.New(io.Discard, "", 0)

// httpServer serves one Port.
type httpServer struct {
	port   *Port
	server http.Server
	// ballast is held for as long as the port is open. See collector.go.
	ballast *ballast
}

type clientKey struct{}

func serveHTTP(p *Port) *httpServer {
	s := &httpServer{port: p, ballast: sharedBallast()}
	s.server = http.Server{
		Handler:           s,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headerTime,
		IdleTimeout:       clientIdleTime,
		ErrorLog:          quiet,
		ConnState:         func(conn net.Conn, state http.ConnState) { conn.(*httpClient).enter(state) },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, conn)
		},
		DisableGeneralOptionsHandler: true,
	}
	// Serve returns only when the listener is closed.
	go func() { _ = s.server.Serve(httpListener{p}) }()
	return s
}

// close closes the idle connections, and has each of the others closed after its reply.
func (s *httpServer) close() { go s.server.SetKeepAlivesEnabled(false) }

func (s *httpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{port: s.port, client: r.Context().Value(clientKey{}).(*httpClient), writer: w, request: r}
	x.run()
}

// httpListener gives net/http the clients that a Port lets in.
type httpListener struct{ *Port }

func (l httpListener) Accept() (net.Conn, error) {
	conn, err := l.accept()
	if err != nil {
		return nil, err
	}
	address := ipOf(conn.RemoteAddr()).WithZone("").String()
	return &httpClient{TCPConn: conn, port: l.Port, from: originOf(conn), address: address}, nil
}

func (l httpListener) Close() error   { return l.opts.Listener.Close() }
func (l httpListener) Addr() net.Addr { return l.opts.Listener.Addr() }
