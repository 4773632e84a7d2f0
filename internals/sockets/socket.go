package sockets

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// backlog asks for the longest possible queue. The kernel reduces it to the largest that it allows.
const backlog = math.MaxInt32

// Held is one socket that the daemon holds open for a service. A socket that is opened again at the
// same address is a different Held. A Held's methods must not run concurrently with the Table's
// methods for the same service.
type Held struct {
	spec plan.Socket
	// displaced is explained at DisplacedAt.
	displaced bool
	service   string
	fd        int
	// file is nil for a TCP or UDP socket.
	file  *socketFile
	owner *account.Account
	// nonblocking is the value that the daemon last gave O_NONBLOCK. A server may have changed the
	// flag since.
	nonblocking bool
	lost        bool
	queue       queueWatch
}

// Address is the socket's port or path.
func (s *Held) Address() string { return s.spec.Address() }

// Lost reports whether the table has closed the socket. If a process that was given the socket is
// still meant to run, this means that the socket was beyond repair, and the process gets no clients
// from it.
func (s *Held) Lost() bool { return s.lost }

// DisplacedAt returns the socket's path if the last repair found another socket there that a process listens on, or
// else "".
func (s *Held) DisplacedAt() string {
	if !s.displaced {
		return ""
	}
	return s.spec.Path
}

// Inode returns the number by which /proc names the socket.
func (s *Held) Inode() (uint64, error) {
	var st unix.Stat_t
	err := unix.Fstat(s.fd, &st)
	return st.Ino, err
}

// Pass returns the socket in the form in which it is passed to a process. The table still owns the
// descriptor.
func (s *Held) Pass(name string) process.Socket { return process.Socket{FD: s.fd, Name: name} }

// SetNonblocking sets or clears O_NONBLOCK. It does nothing if the daemon last set the same value,
// because the flag is shared by every process that has the socket, and a server may have set it for
// itself.
func (s *Held) SetNonblocking(nonblocking bool) {
	if !s.lost && s.nonblocking != nonblocking {
		s.nonblocking = nonblocking
		// This fails only for a bad descriptor.
		_ = unix.SetNonblock(s.fd, nonblocking)
	}
}

// Listener returns a copy of a TCP socket, from which the daemon itself can accept. Closing the copy leaves the socket
// held. Go's poller needs O_NONBLOCK, so no process that has been passed the socket may be serving it.
func (s *Held) Listener() (*net.TCPListener, error) {
	s.SetNonblocking(true)
	fd, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, &Error{Address: s.Address(), Err: err}
	}
	file := os.NewFile(uintptr(fd), s.Address())
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, &Error{Address: s.Address(), Err: err}
	}
	return listener.(*net.TCPListener), nil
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
		// With no host, listen on both families through one IPv6 socket.
		err := s.bindIP(netip.IPv6Unspecified())
		if s.fd >= 0 {
			return err
		}
		// The socket could not even be created, as happens when the kernel has no IPv6.
		return s.bindIP(netip.IPv4Unspecified())
	}
	addr, err := netip.ParseAddr(s.spec.Port.Host)
	if err != nil {
		return fmt.Errorf("%q is not an IP address", s.spec.Port.Host)
	}
	return s.bindIP(addr.Unmap())
}

func (s *Held) bindIP(addr netip.Addr) error {
	port := s.spec.Port.First
	family := unix.AF_INET6
	var name unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16(), Port: port}
	if addr.Is4() {
		family = unix.AF_INET
		name = &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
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
			// This option is only for TCP. For UDP it would let two sockets share the port.
			option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1},
			// Accepted connections inherit this option. Some servers set it only on a socket that
			// they opened themselves, and without it each reply on a kept-alive connection waits 40
			// ms.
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
	s.file, err = adoptFile(s.spec.Path)
	if err != nil {
		return err
	}
	return s.file.allowEveryone()
}

// repair undoes what a server may have done to the socket as it exited: shut the socket down, or
// remove its file. The error matches EADDRINUSE if a server has bound a socket of its own at the
// path. It is a pathguard.HungError if the path hangs. Unless ctx has ended, any other error means
// that clients can no longer reach this socket.
func (s *Held) repair(ctx context.Context) error {
	switch {
	case s.isTCP():
		if unix.Listen(s.fd, backlog) != nil {
			// Another socket took the port while this socket was shut down.
			return errLost
		}
	case s.events()&(unix.POLLHUP|unix.POLLRDHUP) != 0:
		// The socket has been shut down, and that can be undone only for TCP.
		return errLost
	case s.file != nil:
		return s.withFile(ctx, s.file.restore)
	}
	return nil
}

// events polls the socket's state without waiting. It does not use Go's poller, which would set
// O_NONBLOCK for every process that has the socket.
func (s *Held) events() int16 {
	fds := []unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN | unix.POLLRDHUP}}
	// A failure leaves Revents empty, which reads as no events.
	_, _ = unix.Poll(fds, 0)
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

// setOwner makes the socket and its file look as if owner had opened them. It ignores failures,
// because the socket works whoever owns it.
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

// close closes the socket, and removes its file.
func (s *Held) close(ctx context.Context) {
	if s.file != nil {
		// If the file stays, the next socket at this path removes it as stale.
		_ = s.withFile(ctx, func() error {
			s.file.remove()
			return nil
		})
	}
	unix.Close(s.fd)
	s.lost = true
}
