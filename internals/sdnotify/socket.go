// Package sdnotify receives what a service says by systemd's sd_notify protocol.
package sdnotify

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

const (
	filePrefix = ".pebble.notify."
	maxMessage = 4096
	// maxExtend stands for any longer time, and is safe to add to a deadline.
	maxExtend = 100 * 365 * 24 * time.Hour
)

// Message is what counts of one datagram.
type Message struct {
	// Ready is READY=1.
	Ready bool
	// Extend is EXTEND_TIMEOUT_USEC: the service asks for this long from now.
	Extend time.Duration
}

// Socket receives one process's messages. Anyone may send to it, as a service
// may change its user: the kernel says who did.
type Socket struct {
	conn *net.UnixConn
	uid  int // the service's
}

// Open makes a socket for a service that runs as uid and gid. It is a path in
// one of dirs if it can be, since some senders know no other kind, and
// otherwise abstract.
func Open(dirs []string, uid, gid int) (*Socket, error) {
	conn, err := listen(dirs, uid, gid)
	if err != nil {
		return nil, fmt.Errorf("cannot open a notify socket: %w", err)
	}
	s := &Socket{conn: conn, uid: uid}
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("cannot open a notify socket: %w", err)
	}
	return s, nil
}

// Address is the value for NOTIFY_SOCKET.
func (s *Socket) Address() string { return s.conn.LocalAddr().String() }

// Serve calls handle for each message that counts, and returns once the socket
// is closed. group is the service's process group. Until Serve is called, and
// while handle runs, a talkative service may block.
func (s *Socket) Serve(group int, handle func(Message)) {
	buffer := make([]byte, maxMessage)
	// With room for credentials alone, the kernel closes descriptors sent along.
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		size, controlSize, flags, _, err := s.conn.ReadMsgUnix(buffer, control)
		if err != nil {
			return
		}
		text := string(buffer[:size])
		if flags&unix.MSG_TRUNC != 0 {
			text = text[:strings.LastIndexByte(text, '\n')+1] // half a line could mean something else
		}
		if message := parse(text); message != (Message{}) && s.trusts(control[:controlSize], group) {
			handle(message)
		}
	}
}

func parse(text string) (message Message) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\x00"), "\n") {
		message.Ready = message.Ready || line == "READY=1"
		if value, ok := strings.CutPrefix(line, "EXTEND_TIMEOUT_USEC="); ok {
			if micros, err := strconv.ParseUint(value, 10, 64); err == nil {
				message.Extend = time.Duration(min(micros, uint64(maxExtend/time.Microsecond))) * time.Microsecond
			}
		}
	}
	return message
}

// trusts accepts root, the service's user, and any member of its group, which
// may have dropped its privileges by now.
func (s *Socket) trusts(control []byte, group int) bool {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return false
	}
	sender, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return false
	}
	if sender.Uid == 0 || int(sender.Uid) == s.uid {
		return true
	}
	sendersGroup, err := unix.Getpgid(int(sender.Pid))
	return err == nil && sender.Pid > 0 && sendersGroup == group
}

// Close ends Serve, and removes the socket's file. A nil Socket may be closed.
func (s *Socket) Close() {
	if s != nil && s.conn.Close() == nil && !strings.HasPrefix(s.Address(), "@") {
		_ = os.Remove(s.Address()) // or else the next daemon does
	}
}

// Dirs returns the usual places for a socket, best first.
func Dirs(pebbleDir string) []string {
	return []string{pebbleDir, "/run", os.TempDir(), "/dev/shm"}
}

func listen(dirs []string, uid, gid int) (*net.UnixConn, error) {
	name := fmt.Sprintf("%s%016x", filePrefix, rand.Uint64())
	senders := []account.Account{{UID: uid, GID: gid}}
	if uid == 0 { // root may become anyone before it sends, so an open place is better
		senders = []account.Account{{UID: -1, GID: -1}, senders[0]}
	}
	for _, sender := range senders {
		for _, dir := range dirs {
			dir, err := filepath.Abs(dir)
			if err != nil || sender.Barrier(dir) != "" {
				continue
			}
			sweepOnce(dir)
			path := filepath.Join(dir, name)
			conn, err := bind(path)
			if err != nil {
				continue // read-only, missing, or too long a name
			}
			if openToAll(path) == nil || uid == os.Getuid() {
				return conn, nil
			}
			conn.Close()
			_ = os.Remove(path) // or else the next daemon does
		}
	}
	return bind("@" + name)
}

func bind(address string) (*net.UnixConn, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: address})
}

// openToAll follows no symlink, as others may be able to write to the directory.
func openToAll(path string) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return errors.New("the socket has been replaced")
	}
	return os.Chmod(fmt.Sprint("/proc/self/fd/", file.Fd()), 0o666)
}

// sweeps holds a *sync.Once for each directory.
var sweeps sync.Map

// sweepOnce removes the sockets that a killed daemon left in dir. Another
// daemon's are still listened to.
func sweepOnce(dir string) {
	once, _ := sweeps.LoadOrStore(dir, new(sync.Once))
	once.(*sync.Once).Do(func() {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() != fs.ModeSocket || !strings.HasPrefix(entry.Name(), filePrefix) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			if conn, err := net.Dial("unixgram", path); err == nil {
				conn.Close()
			} else if errors.Is(err, unix.ECONNREFUSED) {
				_ = os.Remove(path) // it may be another user's
			}
		}
	})
}
