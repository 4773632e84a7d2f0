package daemon

import (
	"context"
	"net"
	"os"
	"strconv"
	"time"
)

// systemd reports the daemon's state to the systemd that started it, through the sd_notify protocol. The zero value is
// for a daemon that systemd did not start, and does nothing.
type systemd struct {
	socket string
	// watchdog is the longest that systemd waits between two signs of life, or zero if it expects none.
	watchdog time.Duration
}

// findSystemd reads systemd's variables, and removes them from the environment. A service that inherited them would
// report to systemd as if it were the daemon.
func findSystemd() systemd {
	s := systemd{socket: os.Getenv("NOTIFY_SOCKET")}
	if s.socket == "" {
		return s
	}
	// The watchdog may be meant for a process that started the daemon.
	pid := os.Getenv("WATCHDOG_PID")
	ours := pid == "" || pid == strconv.Itoa(os.Getpid())
	micros, err := strconv.ParseUint(os.Getenv("WATCHDOG_USEC"), 10, 50)
	if err == nil && ours {
		s.watchdog = time.Duration(micros) * time.Microsecond
	}
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} {
		// Unsetenv fails only for a malformed name.
		_ = os.Unsetenv(name)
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
		ticks := time.Tick(s.watchdog / 2)
		for {
			select {
			case <-ticks:
				s.notify("WATCHDOG=1")
			case <-ctx.Done():
				return
			}
		}
	}()
}

// notify sends a message to systemd. It ignores errors, because systemd has its own timeouts for a missing message.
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
