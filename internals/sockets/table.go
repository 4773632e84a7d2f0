// Package sockets holds listening sockets open for services, so that clients wait in the socket's
// queue while one process is replaced by the next.
//
// The sockets are kept as raw descriptors. This package never accepts from them or shuts them down,
// because a socket's state, including O_NONBLOCK, is shared with the processes that serve it. For the
// same reason, only a socket that the daemon serves itself is given to Go's poller.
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
	// Holder is the service for which the table already holds the address or one that overlaps it, if any.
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

// Table holds the sockets of every service. The zero value is an empty table.
//
// The calls for one service must come one at a time. Calls for different services may overlap. The
// table's lock is not held while a socket's path is used, so a path that hangs delays no other
// service.
type Table struct {
	mu        sync.Mutex
	byAddress map[string]*Held
	byService map[string][]*Held
}

// Open returns the service's sockets in the order of want, and gives them to owner. It opens those
// that the table does not hold yet. The sockets stay open until Keep drops them. Any error is an
// *Error, and after an error the table holds no address that it did not hold before.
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

// openOne returns the socket that the service already holds at an address, after repairing it. If
// there is none, or it is beyond repair, openOne opens a new socket.
func (t *Table) openOne(ctx context.Context, service string, spec plan.Socket) (*Held, error) {
	address := spec.Address()
	if held := t.at(address); held != nil {
		if held.service != service {
			return nil, &Error{address, held.service, unix.EADDRINUSE}
		}
		err := held.repair(ctx)
		switch {
		case err == nil:
			return held, nil
		case mayStillWork(ctx, err):
			return nil, &Error{Address: address, Err: err}
		}
		t.drop(ctx, held)
	}
	s, err := open(ctx, service, spec)
	if err != nil {
		return nil, &Error{address, t.holderInTheWay(spec, err), err}
	}
	t.add(s)
	return s, nil
}

// holderInTheWay explains an error of open. It returns the service whose held socket has the same port on a host that
// overlaps, or "".
func (t *Table) holderInTheWay(spec plan.Socket, err error) string {
	if spec.Path != "" || !errors.Is(err, unix.EADDRINUSE) {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, held := range t.byAddress {
		if held.spec.Path == "" && held.spec.Port.Overlaps(spec.Port) {
			return held.service
		}
	}
	return ""
}

// mayStillWork reports whether a socket should be kept although its repair has failed. This is so
// if the path hangs, if the repair was cancelled, or if a server answers at the path on a socket of
// its own.
func mayStillWork(ctx context.Context, err error) bool {
	return pathguard.IsHung(err) || ctx.Err() != nil || errors.Is(err, unix.EADDRINUSE)
}

// Repair repairs the service's sockets. A socket that is beyond repair is closed and marked as lost.
// If possible, a new socket is opened in its place, so that clients can queue for the next process.
// The only error is a pathguard.HungError.
func (t *Table) Repair(ctx context.Context, service string) (hung error) {
	for _, s := range t.of(service) {
		err := s.repair(ctx)
		if pathguard.IsHung(err) {
			hung = err
		}
		s.displaced = errors.Is(err, unix.EADDRINUSE) && s.spec.Path != ""
		if err == nil || mayStillWork(ctx, err) {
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

// Keep closes all the service's sockets except those at the given addresses.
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

// at returns the socket at an address, whichever service holds it, or nil.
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

// drop closes a socket, and takes it out of the table.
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
