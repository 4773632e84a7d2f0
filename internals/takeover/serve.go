package takeover

import (
	"context"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/daemon"
)

// Serve is the outer daemon's service. It takes over the socket, runs our
// daemon until that ends, and returns the exit code.
func Serve(socket string, opts daemon.Options) int {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGQUIT, unix.SIGHUP)
	defer stop()
	at := paths{socket}
	m := &move{at: at, outer: connect(at.outer())}
	followParent()
	if err := m.run(ctx, opts); err != nil {
		m.undo(ctx, err)
		return 0
	}
	go m.repeater.run(m.daemon.Overlord().State.Warn)
	go m.mirror.run()
	code := m.daemon.Wait()
	m.repeater.drain()
	return code
}

// followParent shuts us down if the outer daemon dies. Unless that was PID 1,
// we would live on, and keep the next one from its socket.
func followParent() {
	parent, err := unix.PidfdOpen(os.Getppid(), 0)
	if err != nil {
		return
	}
	go func() {
		for {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(parent), Events: unix.POLLIN}}, -1); n > 0 {
				_ = unix.Kill(os.Getpid(), unix.SIGTERM)
				return
			} else if err != unix.EINTR {
				return
			}
		}
	}()
}
