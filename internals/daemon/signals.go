package daemon

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

// catchSignals returns the signals that ask for a shutdown. They stay caught to
// the end: an uncaught one would make Go's runtime exit at once, PID 1 or not.
func catchSignals() <-chan os.Signal {
	endings := make(chan os.Signal, 1)
	signal.Notify(endings, unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP)

	// These are caught and dropped, because children inherit a signal that is
	// ignored. A closed stdout raises SIGPIPE; the others are ones that our own
	// parent may have ignored, and that the runtime then leaves alone.
	dropped := []os.Signal{unix.SIGPIPE}
	for _, sig := range []unix.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT} {
		if isIgnored(sig) {
			dropped = append(dropped, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), dropped...)
	return endings
}

// isIgnored asks the kernel, as signal.Ignored does not know about these.
func isIgnored(sig unix.Signal) bool {
	const sigIgn, sigsetSize = 1, 8
	var action struct {
		handler uintptr
		_       [4]uint64
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), sigsetSize, 0, 0)
	return errno == 0 && action.handler == sigIgn
}
