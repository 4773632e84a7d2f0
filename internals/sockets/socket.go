package sockets

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
)

// backlog is cut by the kernel to the largest that it allows.
const backlog = math.MaxInt32

type socket struct {
	plan.Socket
	service string
	fd      int
	file    fs.FileInfo // what binding made at Path
}

// open binds and listens. After an error the socket must still be closed.
func (s *socket) open() error {
	bind := s.bindPort
	if s.Path != "" {
		bind = s.bindPath
	}
	if err := bind(); err != nil {
		return err
	}
	return s.listen()
}

func (s *socket) create(family int) (err error) {
	kind := unix.SOCK_STREAM
	if s.Port.Protocol == plan.UDP {
		kind = unix.SOCK_DGRAM
	}
	s.fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	return err
}

func (s *socket) listen() error {
	if s.Port.Protocol == plan.UDP {
		return nil
	}
	return unix.Listen(s.fd, backlog)
}

func (s *socket) bindPort() error {
	switch s.Port.Host {
	case "localhost":
		return s.bindIP(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	case "":
		if err := s.bindIP(netip.IPv6Unspecified()); s.fd >= 0 {
			return err
		}
		return s.bindIP(netip.IPv4Unspecified()) // the kernel has no IPv6
	}
	addr, err := netip.ParseAddr(s.Port.Host)
	if err != nil {
		return fmt.Errorf("%q is not an IP address", s.Port.Host)
	}
	return s.bindIP(addr.Unmap())
}

func (s *socket) bindIP(addr netip.Addr) error {
	family, name := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16(), Port: s.Port.First})
	if addr.Is4() {
		family, name = unix.AF_INET, &unix.SockaddrInet4{Addr: addr.As4(), Port: s.Port.First}
	}
	err := s.create(family)
	if err == nil && addr.Is6() {
		err = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err == nil && s.Port.Protocol != plan.UDP { // for UDP it would let two share the port
		err = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err != nil {
		return err
	}
	return unix.Bind(s.fd, name)
}

func (s *socket) bindPath() error {
	path := s.Path
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return fmt.Errorf("the path takes %d bytes, over the kernel's limit of %d", len(path), limit)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := removeStale(path); err != nil {
		return err
	}
	err := s.create(unix.AF_UNIX)
	if err == nil {
		err = unix.Bind(s.fd, &unix.SockaddrUnix{Name: path})
	}
	if err == nil {
		s.file, err = os.Lstat(path)
	}
	if err != nil {
		return err
	}
	// Whoever may write to the directory could have put a link there since.
	err = unix.Fchmodat(unix.AT_FDCWD, path, 0o666, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil && s.file.Mode().Type() == fs.ModeSocket {
		return os.Chmod(path, 0o666) // before Linux 6.6 there is no other way
	}
	return err
}

// removeStale removes a socket's file if nothing listens there any more.
func removeStale(path string) error {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	// A datagram's connect fails on any live stream socket, whose server sees nothing of it.
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(probe)
	switch err := unix.Connect(probe, &unix.SockaddrUnix{Name: path}); {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case err == nil, errors.Is(err, unix.EPROTOTYPE):
		return unix.EADDRINUSE
	default:
		return err
	}
}

// ensureListening reports whether clients can still reach the socket. A server may have
// shut it down as it left, which is mended here, or removed its file.
func (s *socket) ensureListening() bool {
	return (s.Path == "" || s.hasFile()) && s.listen() == nil
}

// hasFile is exact, as a bound socket keeps its file's inode from being reused.
func (s *socket) hasFile() bool {
	now, err := os.Lstat(s.Path)
	return err == nil && os.SameFile(s.file, now)
}

// setOwner makes the socket look as if owner had opened it. It serves without that.
func (s *socket) setOwner(owner *account.Account) {
	if owner.IsCurrent() {
		return
	}
	_ = unix.Fchown(s.fd, owner.UID, owner.GID)
	if s.hasFile() {
		_ = os.Lchown(s.Path, owner.UID, owner.GID)
	}
}

func (s *socket) close() {
	if s.hasFile() {
		_ = os.Remove(s.Path) // if it stays, it is replaced as stale
	}
	if s.fd >= 0 {
		unix.Close(s.fd)
	}
}
