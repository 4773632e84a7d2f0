// Package sockets holds listening sockets for services, so that clients queue
// while one process gives way to the next.
//
// They are raw descriptors, and are never accepted on, polled or shut down here:
// a socket's state, O_NONBLOCK included, is shared with the processes that serve it.
package sockets

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/process"
)

// Want describes a socket: a unix one at Path, or else Port on Host.
type Want struct {
	// Name is what LISTEN_FDNAMES calls it.
	Name string
	// Address identifies it in the table, and names it in errors.
	Address string
	Path    string
	// Host is an IP address, "localhost", or "" for every address of both families.
	Host string
	Port int
	UDP  bool
}

// Error is why a socket could not be opened. It matches syscall.EADDRINUSE if
// the address is taken.
type Error struct {
	Want Want
	// Holder is the service for which the table holds that very address, if any.
	Holder string
	Err    error
}

func (e *Error) Error() string {
	if e.Holder != "" {
		return fmt.Sprintf("cannot listen on %s: %v by service %q", e.Want.Address, e.Err, e.Holder)
	}
	return fmt.Sprintf("cannot listen on %s: %v", e.Want.Address, e.Err)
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
func (t *Table) Open(service string, want []Want, owner *account.Account) ([]process.Socket, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	opened := make(map[string]*socket)
	for _, w := range want {
		var failure *Error
		switch s := t.held[w.Address]; {
		case s != nil && s.service != service:
			failure = &Error{w, s.service, unix.EADDRINUSE}
		case opened[w.Address] != nil, s != nil && s.ensureListening():
		default:
			if s, err := open(service, w); err != nil {
				failure = &Error{Want: w, Err: err}
			} else {
				opened[w.Address] = s
			}
		}
		if failure != nil {
			for _, s := range opened {
				s.close()
			}
			return nil, failure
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
	}
	sockets := make([]process.Socket, len(want))
	for i, w := range want {
		t.held[w.Address].setOwner(owner)
		sockets[i] = process.Socket{FD: t.held[w.Address].fd, Name: w.Name}
	}
	return sockets, nil
}

// Keep closes the service's sockets, but for those at the given addresses.
func (t *Table) Keep(service string, addresses []string) {
	t.drop(func(address string, s *socket) bool {
		return s.service == service && !slices.Contains(addresses, address)
	})
}

// Close closes every socket.
func (t *Table) Close() {
	t.drop(func(string, *socket) bool { return true })
}

func (t *Table) drop(unwanted func(address string, s *socket) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.held, func(address string, s *socket) bool {
		if !unwanted(address, s) {
			return false
		}
		s.close()
		return true
	})
}
