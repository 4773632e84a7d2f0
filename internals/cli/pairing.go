package cli

// This file has the commands for pairing, by which an HTTPS client's certificate becomes an admin identity.

import (
	"context"
	"fmt"
	"time"
)

var openPairingCommand = command{
	name: "open-pairing", output: withFormat,
	summary: "Let one HTTPS client pair with the daemon, for a short time",
	details: `The first client to run "pebble pair" in that time becomes an admin. The daemon
needs --https, and a plan whose "pairing" section allows it.`,
	example: "pebble open-pairing --timeout 2m",
	setup: func(a *app, flags *flagSet) action {
		timeout := flags.duration("timeout", "close the window after `DURATION` (default 30s)")
		*timeout = 30 * time.Second
		return func(ctx context.Context, _ []string) error {
			window, err := a.client.OpenPairing(ctx, *timeout)
			switch {
			case err != nil:
				return err
			case a.format != formatText:
				return a.printData(window)
			}
			a.printf("Pairing is open until %s.\n", window.Until.Format(time.RFC3339))
			a.printf("Fingerprint: %s\n", escape(window.Fingerprint))
			return nil
		}
	},
}

var pairCommand = command{
	name:    "pair",
	summary: "Become an admin of a daemon whose pairing window is open",
	details: `The daemon remembers the certificate in $PEBBLE_CLIENT_CERT. "pebble
open-pairing", run beside the daemon, prints the fingerprint.`,
	example: `export PEBBLE_BASEURL=https://app:8443 PEBBLE_FINGERPRINT=...
export PEBBLE_CLIENT_CERT=cert.pem PEBBLE_CLIENT_KEY=key.pem
pebble pair`,
	run: func(ctx context.Context, a *app, _ []string) error {
		if err := a.client.Pair(ctx); isUnreachable(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("cannot pair (it needs HTTPS and an open pairing window): %w", err)
		}
		a.println("Paired.")
		return nil
	},
}
