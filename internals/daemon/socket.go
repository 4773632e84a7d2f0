package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// listenUnix replaces a stale socket, but not one that answers. Anyone may
// connect: each request is judged by its caller.
func listenUnix(path string) (net.Listener, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("socket path %q is longer than the system's limit of 107 bytes", path)
	}
	listener, err := net.Listen("unix", path)
	if errors.Is(err, unix.EADDRINUSE) {
		if staysTaken(func() bool { return answers(path) }) {
			return nil, socketInUse(path)
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		listener, err = net.Listen("unix", path)
	}
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func answers(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil || errors.Is(err, unix.EAGAIN) // which is a listener with a full backlog
}

func socketInUse(socket string) error { return fmt.Errorf("socket %q already in use", socket) }

func peerUID(conn *net.UnixConn) (uid *uint32) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid = &cred.Uid
			}
		})
	}
	return uid
}
