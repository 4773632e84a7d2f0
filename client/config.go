package client

import (
	"cmp"
	"crypto/tls"
	"os"
	"path/filepath"
	"time"
)

// DefaultDir is the daemon's directory when $PEBBLE is not set.
const DefaultDir = "/var/lib/pebble/default"

// Dir returns the daemon's directory: $PEBBLE, or else [DefaultDir].
func Dir() string {
	return cmp.Or(os.Getenv("PEBBLE"), DefaultDir)
}

// SocketPath returns the daemon's socket: $PEBBLE_SOCKET, or else
// .pebble.socket in [Dir].
func SocketPath() string {
	return cmp.Or(os.Getenv("PEBBLE_SOCKET"), filepath.Join(Dir(), ".pebble.socket"))
}

// Config says how to reach a daemon. The zero value reaches the local one.
type Config struct {
	// Socket is the path of the unix socket. It defaults to [SocketPath].
	Socket string
	// BaseURL, such as "https://host:8443", is used in place of the socket.
	BaseURL string

	// Username and Password are sent as basic auth. They default to those in
	// BaseURL.
	Username, Password string

	// Certificate is who we are over HTTPS. The daemon requires one.
	Certificate *tls.Certificate
	// Fingerprint is who the daemon must be over HTTPS. Without it the
	// system's roots decide, which suits only a proxy in front of the daemon.
	Fingerprint string

	// RetryFor is how long a GET keeps trying while the daemon cannot be
	// reached. Other requests are never repeated.
	RetryFor time.Duration

	// Trace, if set, is given a line for each request, without its body.
	Trace func(line string)
}
