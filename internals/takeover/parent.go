// This file deals with the outer daemon, the one that this program takes over, as a process. It is the parent of our
// daemon, which runs as its service.

package takeover

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// parentStream opens the outer daemon's stdout or stderr, which fd selects. The outer daemon would put a second prefix
// on each line that we wrote to our own stream. After a failure, parentStream returns own together with the error.
func parentStream(own *os.File, fd int) (*os.File, error) {
	// A copy of the parent's descriptor is best: it shares the offset in a file, and it works for a socket or another
	// user's pipe. But copying needs the right to trace the parent, which few containers have.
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

// reopen opens another process's descriptor through /proc. It uses O_NONBLOCK, because opening a pipe that has lost its
// reader would otherwise block for ever.
func reopen(pid, fd int) (*os.File, error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

// parentIsVerbose reports whether the outer daemon copies its services' output to stdout. If its
// command line cannot be read, the answer is yes, because the Juju orchestrator starts it that way.
func parentIsVerbose() bool {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
	args := strings.Split(string(line), "\x00")
	return err != nil || slices.Contains(args, "--verbose") || slices.Contains(args, "-v")
}

// exitWithParent has this process shut down if the outer daemon dies. Unless the outer daemon was PID 1, our daemon
// would otherwise live on, and would keep the next outer daemon from using the socket.
func exitWithParent() {
	parent, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return
	}
	go func() {
		// A pidfd becomes readable when its process has exited.
		fds := []unix.PollFd{{Fd: int32(parent), Events: unix.POLLIN}}
		_, err := unix.Poll(fds, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(fds, -1)
		}
		if err == nil {
			_ = unix.Kill(os.Getpid(), unix.SIGTERM)
		}
	}()
}
