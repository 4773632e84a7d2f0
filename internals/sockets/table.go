// Package sockets holds listening sockets for services, so that clients queue
// while one process gives way to the next.
//
// They are raw descriptors, and are never accepted on, polled or shut down here:
// a socket's state, O_NONBLOCK included, is shared with the processes that serve it.
package sockets

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// Error is why a socket could not be opened. It matches syscall.EADDRINUSE if
// the address is taken.
type Error struct {
	Address string
	// Holder is the service for which the table holds that very address, if any.
	Holder string
	Err    error
}

func (e *Error) Error() string {
	if e.Holder != "" {
		return fmt.Sprintf("cannot listen on %s: %v by service %q", e.Address, e.Err, e.Holder)
	}
	return fmt.Sprintf("cannot listen on %s: %v", e.Address, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Table holds the sockets of every service. The zero value is empty, and it is
// safe for concurrent use.
type Table struct {
	mu   sync.Mutex
	held map[string]*socket // by address
}

// Open returns the service's sockets in the order wanted, and opens those that
// it does not hold yet, for owner. After an error, which is an *Error, the table
// is as it was. The descriptors stay the table's, and last until Keep drops them.
func (t *Table) Open(service string, want []plan.Socket, owner *account.Account) ([]process.Socket, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	opened := make(map[string]*socket)
	defer func() { // after an error, these have not gone to the table
		for _, s := range opened {
			s.close()
		}
	}()
	for _, w := range want {
		address := w.Address()
		held := t.held[address]
		if held != nil && held.service != service {
			return nil, &Error{address, held.service, unix.EADDRINUSE}
		}
		if opened[address] != nil || held != nil && held.ensureListening() {
			continue
		}
		opened[address] = &socket{Socket: w, service: service, fd: -1}
		if err := opened[address].open(); err != nil {
			return nil, &Error{Address: address, Err: err}
		}
	}

	if t.held == nil {
		t.held = make(map[string]*socket)
	}
	for address, s := range opened {
		if dead := t.held[address]; dead != nil {
			dead.close()
		}
		t.held[address] = s
		delete(opened, address)
	}
	sockets := make([]process.Socket, len(want))
	for i, w := range want {
		s := t.held[w.Address()]
		s.setOwner(owner)
		sockets[i] = process.Socket{FD: s.fd, Name: w.Name}
	}
	return sockets, nil
}

// Keep closes the service's sockets, but for those at the given addresses.
func (t *Table) Keep(service string, addresses []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for address, s := range t.held {
		if s.service == service && !slices.Contains(addresses, address) {
			s.close()
			delete(t.held, address)
		}
	}
}

// Close closes every socket.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.held {
		s.close()
	}
	clear(t.held)
}
