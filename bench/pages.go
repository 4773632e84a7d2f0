package main

import (
	"log"
	"net"
	"net/http"
)

// servePagesFlag makes this program the HTTP server behind each proxy of the "proxy" case.
const servePagesFlag = "--serve-pages"

const (
	smallPath = "/small"
	largePath = "/large"
)

// servePages does as little as it can for each request, so that the figures show the cost of the proxy.
func servePages(port string) {
	for path, page := range map[string][]byte{smallPath: []byte("ok\n"), largePath: make([]byte, 1<<20)} {
		http.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			// A write fails whenever wrk hangs up at the end of a run.
			_, _ = w.Write(page)
		})
	}
	log.Fatal(http.ListenAndServe(net.JoinHostPort("127.0.0.1", port), nil))
}
