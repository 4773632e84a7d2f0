package servstate

import (
	"context"
	"errors"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// openSockets opens the sockets of a new config while the old process still runs. An address may be
// in use by a service that is about to stop (one of e.Leaving). That is no error: openSockets
// reports busy, and leaves that socket for the spawn to open.
func (m *Manager) openSockets(
	ctx context.Context, e supervise.Preflight, owner *account.Account,
) (busy bool, err error) {
	for _, socket := range e.Revision.HeldSockets() {
		// A public port stays the daemon's own, or /proc would show it as a socket of the service's user.
		var socketOwner *account.Account
		if slices.Contains(e.Revision.Listen, socket) {
			socketOwner = owner
		}
		_, err := m.sockets.Open(ctx, e.Revision.Name, []plan.Socket{socket}, socketOwner)
		failure, _ := errors.AsType[*sockets.Error](err)
		switch {
		case err == nil:
		case !errors.Is(err, unix.EADDRINUSE):
			return false, err
		case slices.Contains(e.Leaving, failure.Holder), m.heldBy(ctx, e.Leaving, socket):
			busy = true
		default:
			return false, err
		}
	}
	return busy, nil
}

// keepSockets closes the sockets that a service no longer needs.
func (m *Manager) keepSockets(e supervise.KeepSockets) {
	m.traffic.closeWhere(e.Service, func(open plan.Proxy) bool { return !slices.Contains(e.Addresses, open.Address()) })
	m.sockets.Keep(m.cleanupContext, e.Service, e.Addresses)
}

// heldBy reports whether a process of one of the services listens at a socket's address. If that
// cannot be determined, it assumes that the process does.
func (m *Manager) heldBy(ctx context.Context, services []string, socket plan.Socket) bool {
	if socket.Path == "" {
		return slices.ContainsFunc(services, func(service string) bool {
			return m.opts.Prober.MayHold(service, socket.Port, m.hasProcessStartedAsRoot(service))
		})
	}
	group, err := listenerGroup(ctx, socket.Path)
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, c := range m.children {
		mayBeListener := err != nil || c.process.Pid() == group
		if mayBeListener && slices.Contains(services, c.service) {
			return true
		}
	}
	return false
}

func (m *Manager) hasProcessStartedAsRoot(service string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, c := range m.children {
		if c.service == service && c.uid == 0 {
			return true
		}
	}
	return false
}

// listenerGroup returns the process group of the process that began to listen at a path. It gives
// up if the path hangs.
func listenerGroup(ctx context.Context, path string) (int, error) {
	return pathguard.Do(ctx, listenerKey(path), func(visit func(string)) (int, error) {
		visit(path)
		return peerGroup(path)
	})
}

func listenerKey(path string) string { return "listener\x00" + path }

// peerGroup connects to a unix socket, and asks the kernel which process is behind it.
func peerGroup(path string) (int, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	return unix.Getpgid(int(peer.Pid))
}
