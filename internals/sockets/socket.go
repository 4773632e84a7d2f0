package sockets

import (
	"context"
	"fmt"
	"math"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// backlog is cut by the kernel to the largest that it allows.
const backlog = math.MaxInt32

// Held is one open socket. A socket that is opened again at the same address is another Held.
// Its methods must not run beside the Table's methods for the same service.
type Held struct {
	spec    plan.Socket
	service string
	fd      int
	file    *socketFile // nil for a port
	owner   *account.Account
	// nonblocking is how the daemon last set O_NONBLOCK. Servers set it too.
	nonblocking bool
	lost        bool
	queue       queueWatch
}

// Address is the socket's port or path.
func (s *Held) Address() string { return s.spec.Address() }

// Lost reports whether the table has given the socket up. While a process still runs with
// the socket, that means that it was beyond repair, and the process gets no clients from it.
func (s *Held) Lost() bool { return s.lost }

// Pass returns the socket as a process is given it under a name. The descriptor stays the table's.
func (s *Held) Pass(name string) process.Socket { return process.Socket{FD: s.fd, Name: name} }

// SetNonblocking sets or clears O_NONBLOCK, unless that is how the daemon last left it.
// The flag is shared by every process that has the socket.
func (s *Held) SetNonblocking(nonblocking bool) {
	if !s.lost && s.nonblocking != nonblocking {
		s.nonblocking = nonblocking
		_ = unix.SetNonblock(s.fd, nonblocking) // this fails only for a bad descriptor
	}
}

func (s *Held) isTCP() bool { return s.spec.Path == "" && s.spec.Port.Protocol != plan.UDP }
func (s *Held) isUDP() bool { return s.spec.Path == "" && s.spec.Port.Protocol == plan.UDP }

// open binds a new socket, and listens on it.
func open(ctx context.Context, service string, spec plan.Socket) (*Held, error) {
	s := &Held{spec: spec, service: service, fd: -1}
	if spec.Path == "" {
		return s.listenAfter(s.bindPort())
	}
	return pathguard.DoOrUndo(ctx, guardKey(spec.Path), func(visit func(string)) (*Held, error) {
		visit(spec.Path)
		return s.listenAfter(s.bindPath())
	}, (*Held).discard)
}

// listenAfter finishes the opening of a socket, given the result of binding it.
func (s *Held) listenAfter(err error) (*Held, error) {
	if err == nil && !s.isUDP() {
		err = unix.Listen(s.fd, backlog)
	}
	if err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

// discard closes a socket that never reached the table. It may block on the socket's path.
func (s *Held) discard() {
	if s.file != nil {
		s.file.remove()
	}
	if s.fd >= 0 {
		unix.Close(s.fd)
	}
}

func (s *Held) create(family int) (err error) {
	kind := unix.SOCK_STREAM
	if s.isUDP() {
		kind = unix.SOCK_DGRAM
	}
	s.fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	return err
}

func (s *Held) bindPort() error {
	switch s.spec.Port.Host {
	case "localhost":
		return s.bindIP(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	case "":
		if err := s.bindIP(netip.IPv6Unspecified()); s.fd >= 0 {
			return err
		}
		return s.bindIP(netip.IPv4Unspecified()) // the kernel has no IPv6
	}
	addr, err := netip.ParseAddr(s.spec.Port.Host)
	if err != nil {
		return fmt.Errorf("%q is not an IP address", s.spec.Port.Host)
	}
	return s.bindIP(addr.Unmap())
}

func (s *Held) bindIP(addr netip.Addr) error {
	port := s.spec.Port.First
	family, name := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16(), Port: port})
	if addr.Is4() {
		family, name = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	if err := s.create(family); err != nil {
		return err
	}

	type option struct{ level, name, value int }
	var options []option
	switch {
	case s.spec.IPv6Only:
		options = append(options, option{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1})
	case addr.Is6():
		options = append(options, option{unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0})
	}
	if s.isTCP() {
		options = append(options,
			// For UDP this option would let two sockets share the port.
			option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1},
			// Connections inherit this option. Some servers set it only on a socket that they
			// opened, and without it each reply on a kept-alive connection waits 40 ms.
			option{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		)
	}
	for _, o := range options {
		if err := unix.SetsockoptInt(s.fd, o.level, o.name, o.value); err != nil {
			return err
		}
	}
	return unix.Bind(s.fd, name)
}

func (s *Held) bindPath() (err error) {
	if err := prepareFile(s.spec.Path); err != nil {
		return err
	}
	if err := s.create(unix.AF_UNIX); err != nil {
		return err
	}
	if err := unix.Bind(s.fd, &unix.SockaddrUnix{Name: s.spec.Path}); err != nil {
		return err
	}
	if s.file, err = adoptFile(s.spec.Path); err != nil {
		return err
	}
	return s.file.allowEveryone()
}

// repair undoes what a server may have done to the socket as it left: shut it down, or
// removed its file. It returns an error that matches EADDRINUSE if a server has bound a
// socket of its own at the path, and any other error if clients can no longer reach this one.
func (s *Held) repair(ctx context.Context) error {
	switch {
	case s.isTCP():
		if unix.Listen(s.fd, backlog) != nil {
			return errLost // something else took the port while this socket was shut down
		}
	case s.events()&(unix.POLLHUP|unix.POLLRDHUP) != 0:
		return errLost // only for TCP can a shutdown be undone
	case s.file != nil:
		return s.withFile(ctx, s.file.restore)
	}
	return nil
}

// events asks the kernel for the socket's state. Unlike Go's poller, it changes no flag.
func (s *Held) events() int16 {
	fds := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN | unix.POLLRDHUP}}
	_, _ = unix.Poll(fds, 0) // after a failure there are no events
	return fds[0].Revents
}

// withFile runs work on the socket's file, and gives up if the path hangs.
func (s *Held) withFile(ctx context.Context, work func() error) error {
	path := s.spec.Path
	_, err := pathguard.Do(ctx, guardKey(path), func(visit func(string)) (struct{}, error) {
		visit(path)
		return struct{}{}, work()
	})
	return err
}

func guardKey(path string) string { return "socket\x00" + path }

// setOwner makes the socket look as if owner had opened it. It serves without that.
func (s *Held) setOwner(ctx context.Context, owner *account.Account) {
	s.owner = owner
	if owner.IsCurrent() {
		return
	}
	_ = unix.Fchown(s.fd, owner.UID, owner.GID)
	if s.file != nil {
		_ = s.withFile(ctx, func() error { return s.file.chown(owner) })
	}
}

func (s *Held) close(ctx context.Context) {
	if s.file != nil {
		// A file that stays is replaced as stale by the next socket at its path.
		_ = s.withFile(ctx, func() error {
			s.file.remove()
			return nil
		})
	}
	unix.Close(s.fd)
	s.lost = true
}
