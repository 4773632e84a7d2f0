// Package proxy carries clients' traffic from a port that the daemon holds to whichever process should get it. It
// decides nothing about services: its owner says where traffic goes, and waits for a process to drain.
//
// A Port is a public port, on which clients connect. A Backend is the private port of one process. The "server" is
// that process. "Work" is what a Backend has open: requests in mode http, and connections in mode tcp.
//
// One update goes like this:
//
//  1. The owner makes a Backend for the new process, and calls its Probe until the process accepts.
//  2. Port.Route sends all further work to that Backend.
//  3. The old Backend's Drained channel is closed when its work has ended, and the owner stops the old process.
//
// A Port may have several Backends, one for each copy of a service. While it has none, or all refuse connections,
// clients wait. All Ports share one Budget, which
// keeps traffic from using up the daemon's descriptors and memory.
package proxy
