// Cooperative is the server for tests of "listen". It takes a passed socket, or else the port in its
// argument. It says when it is ready, and finishes its connections at SIGTERM.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: cooperative PORT")
	}
	if err := serve(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func serve(port string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	listener, err := listen(port)
	if err != nil {
		return err
	}
	log.Printf("listening on %s", listener.Addr())

	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
	var connections sync.WaitGroup
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			connections.Add(1)
		case http.StateClosed, http.StateHijacked:
			connections.Done()
		}
	}
	// Server.Shutdown would drop a connection whose first request has not been
	// read yet, so this program closes the listener and waits for its connections.
	context.AfterFunc(ctx, func() { listener.Close() })
	sayReady()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	log.Print("shutting down")
	server.SetKeepAlivesEnabled(false) // This also closes the idle connections.
	connections.Wait()
	return nil
}

// listen returns the first socket that the supervisor has passed, or opens the port if none was passed.
func listen(port string) (net.Listener, error) {
	if os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid()) {
		return net.FileListener(os.NewFile(3, "passed"))
	}
	return net.Listen("tcp", net.JoinHostPort("127.0.0.1", port))
}

// sayReady sends READY=1 as sd_notify(3) does, if the supervisor has set NOTIFY_SOCKET.
func sayReady() {
	if conn, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		fmt.Fprint(conn, "READY=1")
		conn.Close()
	}
}
