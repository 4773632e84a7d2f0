package cli

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

// daemonWait is how long a query waits for a daemon to appear, so that
// "pebble run & pebble services" works.
const daemonWait = 5 * time.Second

// connect returns a client for the daemon that the environment names.
func (a *app) connect(patience time.Duration) (*client.Client, error) {
	config := client.Config{BaseURL: os.Getenv("PEBBLE_BASEURL"), RetryFor: patience}
	if debugging() {
		config.Trace = func(line string) {
			_, _ = fmt.Fprintf(a.stderr, "%s [pebble] DEBUG %s\n", time.Now().UTC().Format(logTimeLayout), escape(line))
		}
	}
	if config.BaseURL == "" {
		return client.New(config)
	}
	config.Fingerprint = os.Getenv("PEBBLE_FINGERPRINT")
	if certFile := os.Getenv("PEBBLE_CLIENT_CERT"); certFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, cmp.Or(os.Getenv("PEBBLE_CLIENT_KEY"), certFile))
		if err != nil {
			return nil, fmt.Errorf("cannot load client certificate %q: %w", certFile, err)
		}
		config.Certificate = &certificate
	}
	return client.New(config)
}

func debugging() bool { return os.Getenv("PEBBLE_DEBUG") == "1" }

// httpsHint names what a daemon's HTTPS needs, and the environment lacks.
func httpsHint() string {
	if !strings.HasPrefix(os.Getenv("PEBBLE_BASEURL"), "https:") {
		return ""
	}
	for _, name := range []string{"PEBBLE_FINGERPRINT", "PEBBLE_CLIENT_CERT"} {
		if os.Getenv(name) == "" {
			return " (" + name + " is not set)"
		}
	}
	return ""
}
