package daemon

import (
	"context"
	"net"
	"os"
	"strconv"
	"time"
)

// systemd is the service manager that started the daemon. The zero value does nothing.
type systemd struct {
	socket   string
	watchdog time.Duration
}

// findSystemd takes its variables out of the environment, or a service would
// speak to systemd in the daemon's name.
func findSystemd() systemd {
	s := systemd{socket: os.Getenv("NOTIFY_SOCKET")}
	if s.socket == "" {
		return s
	}
	// The watchdog may be meant for a process that started the daemon.
	pid := os.Getenv("WATCHDOG_PID")
	ours := pid == "" || pid == strconv.Itoa(os.Getpid())
	if micros, err := strconv.ParseUint(os.Getenv("WATCHDOG_USEC"), 10, 50); err == nil && ours {
		s.watchdog = time.Duration(micros) * time.Microsecond
	}
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} {
		_ = os.Unsetenv(name) // fails only for a malformed name
	}
	return s
}

// ready reports that the daemon is up, and feeds the watchdog until ctx ends.
func (s systemd) ready(ctx context.Context) {
	s.notify("READY=1")
	if s.watchdog == 0 {
		return
	}
	go func() {
		for ticks := time.Tick(s.watchdog / 2); ; {
			select {
			case <-ticks:
				s.notify("WATCHDOG=1")
			case <-ctx.Done():
				return
			}
		}
	}()
}

// notify is best effort: systemd acts on a message that does not come.
func (s systemd) notify(message string) {
	if s.socket == "" {
		return
	}
	if conn, err := net.Dial("unixgram", s.socket); err == nil {
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = conn.Write([]byte(message))
		conn.Close()
	}
}
