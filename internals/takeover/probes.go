package takeover

import (
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// serveProbes answers the outer daemon's probes until the process ends, so that
// a shutdown fails none of them.
func serveProbes(listener net.Listener, isUp func(check string) bool) {
	server := http.Server{
		ReadTimeout: time.Second, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !isUp(r.URL.Query().Get("check")) {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}),
	}
	server.SetKeepAlivesEnabled(false)
	_ = server.Serve(listener) // if it ends, the check for a hang goes down
}
