package takeover

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// parentStream opens the outer daemon's stdout or stderr, since it would put a
// second prefix on what we write to our own. Failing that, it returns ours.
func parentStream(own *os.File, fd int) (*os.File, error) {
	// A copy of its descriptor shares the offset in a file, and works for a socket
	// or another user's pipe. It takes the right to trace, which few containers have.
	if parent, err := unix.PidfdOpen(os.Getppid(), 0); err == nil {
		defer unix.Close(parent)
		if shared, err := unix.PidfdGetfd(parent, fd, 0); err == nil {
			return os.NewFile(uintptr(shared), own.Name()), nil
		}
	}
	file, err := reopen(os.Getppid(), fd)
	if err != nil {
		return own, err
	}
	return file, nil
}

// reopen does not block, or a pipe that has lost its reader would never open.
func reopen(pid, fd int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/%d/fd/%d", pid, fd), os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

// parentIsVerbose reports whether the outer daemon copies its services' output
// to stdout. If that cannot be read it assumes so, as Juju's does.
func parentIsVerbose() bool {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
	args := strings.Split(string(line), "\x00")
	return err != nil || slices.Contains(args, "--verbose") || slices.Contains(args, "-v")
}

// followParent shuts us down if the outer daemon dies. Unless that was PID 1,
// we would live on, and keep the next one from its socket.
func followParent() {
	parent, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return
	}
	go func() {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(parent), Events: unix.POLLIN}}, -1)
		}
		if err == nil {
			_ = unix.Kill(os.Getpid(), unix.SIGTERM)
		}
	}()
}
