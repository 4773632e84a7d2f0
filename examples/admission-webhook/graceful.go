package main

import (
	"net/http"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

// leavingTime is how long the clients have to leave after SIGTERM.
const leavingTime = 2 * time.Second

// exitGracefully has the server end each connection with its next reply once SIGTERM has come, and exit a little later.
//
// Server.Shutdown is not enough. It closes the idle connections of HTTP/1.1 at once, and so can meet a request that is
// just being sent, which Kubernetes would not try again.
func exitGracefully(server *http.Server) {
	var isLeaving atomic.Bool
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isLeaving.Load() {
			w.Header().Set("Connection", "close")
		}
		http.DefaultServeMux.ServeHTTP(w, r)
	})
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		<-terminated
		isLeaving.Store(true)
		time.Sleep(leavingTime)
		os.Exit(0)
	}()
}
