// Package client talks to a Pebble daemon, over its unix socket or over
// HTTP(S). It works with this project's daemon and with upstream's.
//
// Every call takes a context, and only that context limits how long it may
// run. A refusal by the daemon is an [*Error]; a daemon that cannot be reached
// gives a [*ConnectionError]; one that lacks a feature gives an
// [*UnsupportedError].
//
// The structs here are the wire format. The daemon encodes and decodes these
// same types, so the two sides cannot drift apart.
package client
