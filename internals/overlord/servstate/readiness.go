package servstate

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
)

// Readiness is polled at a twentieth of the time waited so far, within these
// bounds: a quick starter is seen at once, and a slow one costs little.
const (
	minReadyPoll = 5 * time.Millisecond
	maxReadyPoll = 250 * time.Millisecond
)

// watchReadiness reports to the owner when process gen is ready.
func (o *owner) watchReadiness(ready plan.Readiness, gen uint64) {
	prober, name := o.manager.opts.Prober, o.service.name
	switch ready.Kind {
	case plan.ReadyByCheck:
		go o.pollReadiness(o.pending(), gen, func(ctx context.Context) error { return prober.Passes(ctx, ready.Check) })
	case plan.ReadyByPort:
		go o.pollReadiness(o.pending(), gen, func(ctx context.Context) error { return prober.Listens(ctx, name, ready.Port) })
	case plan.ReadyByNotify:
		o.notify.group = o.process.Pid()
		go o.notify.serve(func() { o.send(probed{gen: gen}) })
	case plan.ReadyBySurviving, plan.ReadyByDelay, plan.ReadyByExit:
	}
}

func (o *owner) pollReadiness(ctx context.Context, gen uint64, test func(context.Context) error) {
	var reported string
	for began := time.Now(); ; {
		select {
		case <-time.After(min(max(time.Since(began)/20, minReadyPoll), maxReadyPoll)):
		case <-ctx.Done():
			return
		}
		switch err := test(ctx); {
		case err == nil:
			o.send(probed{gen: gen})
			return
		case err.Error() != reported:
			reported = err.Error()
			o.send(probed{gen, err})
		}
	}
}

// notifySocket receives one process's sd_notify messages. It is abstract, so it
// needs no writable directory, and so anyone could send to it: the kernel says who did.
type notifySocket struct {
	conn       *net.UnixConn
	uid, group int // the service's
}

func newNotifySocket() (*notifySocket, error) {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: fmt.Sprintf("@pebble/notify/%016x", rand.Uint64())})
	if err != nil {
		return nil, fmt.Errorf("cannot open a notify socket: %w", err)
	}
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("cannot open a notify socket: %w", err)
	}
	return &notifySocket{conn: conn, uid: os.Getuid()}, nil
}

func (n *notifySocket) address() string { return n.conn.LocalAddr().String() }

// serve calls ready for READY=1. It goes on reading until the socket is closed,
// or the service's later messages would block.
func (n *notifySocket) serve(ready func()) {
	message := make([]byte, 4096)
	// With room for credentials alone, the kernel closes descriptors sent along.
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		size, controlSize, _, _, err := n.conn.ReadMsgUnix(message, control)
		if err != nil {
			return
		}
		says := func(line []byte) bool { return string(line) == "READY=1" }
		if slices.ContainsFunc(bytes.Split(message[:size], []byte("\n")), says) && n.trusts(control[:controlSize]) {
			ready()
		}
	}
}

// trusts accepts root, the service's user, and any member of its group, which
// may have dropped its privileges by now.
func (n *notifySocket) trusts(control []byte) bool {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return false
	}
	sender, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return false
	}
	if sender.Uid == 0 || int(sender.Uid) == n.uid {
		return true
	}
	group, err := unix.Getpgid(int(sender.Pid))
	return err == nil && sender.Pid > 0 && group == n.group
}

func (n *notifySocket) close() {
	if n != nil {
		n.conn.Close()
	}
}
