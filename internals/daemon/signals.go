package daemon

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

// catchSignals returns a channel that receives the signals that ask for a shutdown. They stay caught until the process
// exits, because Go's runtime exits at once on an uncaught one, even as PID 1. With obeysNohup, SIGHUP is not
// among them if the parent has had it ignored, as "nohup" does.
func catchSignals(obeysNohup bool) <-chan os.Signal {
	endings := make(chan os.Signal, 1)
	signal.Notify(endings, unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)

	// The following signals are caught and discarded instead of ignored. A child inherits an ignored signal, whereas a
	// caught signal is back at its default in the child. SIGPIPE is raised by a write to a closed stdout. The others
	// may have been ignored by the daemon's own parent, in which case Go's runtime leaves them ignored.
	dropped := []os.Signal{unix.SIGPIPE}
	if obeysNohup && isIgnored(unix.SIGHUP) {
		dropped = append(dropped, unix.SIGHUP)
	} else {
		signal.Notify(endings, unix.SIGHUP)
	}
	for _, sig := range []unix.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT} {
		if isIgnored(sig) {
			dropped = append(dropped, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), dropped...)
	return endings
}

// isIgnored asks the kernel whether a signal is ignored. signal.Ignored does not know that for the job control signals.
func isIgnored(sig unix.Signal) bool {
	const (
		sigIgn     = 1
		sigsetSize = 8
	)
	// This is large enough for the kernel's struct sigaction, whose first field is the handler.
	var action struct {
		handler uintptr
		_       [4]uint64
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION,
		uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), sigsetSize, 0, 0)
	return errno == 0 && action.handler == sigIgn
}
