// Package sockets holds listening sockets for services, so that clients queue
// while one process gives way to the next.
//
// They are raw descriptors, and are never accepted on, shut down or given to Go's poller
// here: a socket's state, O_NONBLOCK included, is shared with the processes that serve it.
package sockets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
)

var errLost = errors.New("clients can no longer reach the socket")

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

// Table holds the sockets of every service. The zero value is empty.
//
// The calls for one service must come one at a time. Those for different services may
// overlap, and never wait for each other, as a socket's path may hang.
type Table struct {
	mu        sync.Mutex
	byAddress map[string]*Held
	byService map[string][]*Held
}

// Open returns the service's sockets in the order wanted, and opens those that it does
// not hold yet, for owner. They last until Keep drops them. After an error, which is an
// *Error, the table has no new address.
func (t *Table) Open(ctx context.Context, service string, want []plan.Socket, owner *account.Account) ([]*Held, error) {
	var sockets, added []*Held
	for _, spec := range want {
		isNew := t.at(spec.Address()) == nil
		s, err := t.openOne(ctx, service, spec)
		if err != nil {
			for _, s := range added {
				t.drop(ctx, s)
			}
			return nil, err
		}
		sockets = append(sockets, s)
		if isNew {
			added = append(added, s)
		}
	}
	for _, s := range sockets {
		s.setOwner(ctx, owner)
	}
	return sockets, nil
}

func (t *Table) openOne(ctx context.Context, service string, spec plan.Socket) (*Held, error) {
	address := spec.Address()
	if held := t.at(address); held != nil {
		if held.service != service {
			return nil, &Error{address, held.service, unix.EADDRINUSE}
		}
		switch err := held.repair(ctx); {
		case err == nil:
			return held, nil
		case leavesInDoubt(ctx, err):
			return nil, &Error{Address: address, Err: err}
		}
		t.drop(ctx, held)
	}
	s, err := open(ctx, service, spec)
	if err != nil {
		return nil, &Error{Address: address, Err: err}
	}
	t.add(s)
	return s, nil
}

// leavesInDoubt reports whether a failed repair is no reason to give a socket up. Its path
// may hang, or a server may be answering there on a socket of its own.
func leavesInDoubt(ctx context.Context, err error) bool {
	return pathguard.IsHung(err) || ctx.Err() != nil || errors.Is(err, unix.EADDRINUSE)
}

// Mend repairs the service's sockets. One that is beyond repair is lost, and a new one is
// opened in its place if that is possible, so that clients queue for the next process.
// The error says that a path hangs.
func (t *Table) Mend(ctx context.Context, service string) (hung error) {
	for _, s := range t.of(service) {
		err := s.repair(ctx)
		if pathguard.IsHung(err) {
			hung = err
		}
		if err == nil || leavesInDoubt(ctx, err) {
			continue
		}
		t.drop(ctx, s)
		// If this fails, the next spawn tries again, and reports the error.
		if reopened, err := open(ctx, service, s.spec); err == nil {
			reopened.setOwner(ctx, s.owner)
			t.add(reopened)
		}
	}
	return hung
}

// Keep closes the service's sockets, but for those at the given addresses.
func (t *Table) Keep(ctx context.Context, service string, addresses []string) {
	for _, s := range t.of(service) {
		if !slices.Contains(addresses, s.Address()) {
			t.drop(ctx, s)
		}
	}
}

// Close closes every socket.
func (t *Table) Close(ctx context.Context) {
	t.mu.Lock()
	all := slices.Collect(maps.Values(t.byAddress))
	t.mu.Unlock()
	for _, s := range all {
		t.drop(ctx, s)
	}
}

func (t *Table) at(address string) *Held {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byAddress[address]
}

// of returns a copy of the list of a service's sockets.
func (t *Table) of(service string) []*Held {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.byService[service])
}

func (t *Table) add(s *Held) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddress == nil {
		t.byAddress = make(map[string]*Held)
		t.byService = make(map[string][]*Held)
	}
	t.byAddress[s.Address()] = s
	t.byService[s.service] = append(t.byService[s.service], s)
}

func (t *Table) drop(ctx context.Context, s *Held) {
	s.close(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byAddress[s.Address()] == s {
		delete(t.byAddress, s.Address())
	}
	t.byService[s.service] = slices.DeleteFunc(t.byService[s.service], func(other *Held) bool { return other == s })
	if len(t.byService[s.service]) == 0 {
		delete(t.byService, s.service)
	}
}
