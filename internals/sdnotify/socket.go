// Package sdnotify receives the messages that a service sends with systemd's sd_notify protocol,
// such as READY=1.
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
	// maxExtend caps a requested extension, so that adding it to a deadline cannot overflow.
	maxExtend = 100 * 365 * 24 * time.Hour
)

// Message holds the parts of one datagram that the daemon acts on.
type Message struct {
	// Ready is true if the datagram has READY=1.
	Ready bool
	// Watchdog is true if the datagram has WATCHDOG=1.
	Watchdog bool
	// Extend is the value of EXTEND_TIMEOUT_USEC. The service asks for this much time from now.
	Extend time.Duration
}

// Socket receives the messages of one service's process. Any user may send to it, because a service
// may change its user after it starts. The kernel attaches each sender's credentials, and Serve
// checks those.
type Socket struct {
	conn *net.UnixConn
	// uid is the user that the service was started as.
	uid int
}

// Open makes a socket for a service that runs as uid and gid. If possible the socket is a file in
// one of dirs, because some senders support no other kind. Otherwise it has an abstract address.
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

// Serve calls handle for each message that comes from a trusted sender and is not empty. It returns
// once the socket is closed. group is the service's process group. Nothing reads the socket before
// Serve is called or while handle runs, so a service that sends many messages may block then.
func (s *Socket) Serve(group int, handle func(Message)) {
	buffer := make([]byte, maxMessage)
	// The buffer has room only for credentials, so the kernel closes any descriptors that are sent
	// along.
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		size, controlSize, flags, _, err := s.conn.ReadMsgUnix(buffer, control)
		if err != nil {
			return
		}
		text := string(buffer[:size])
		if flags&unix.MSG_TRUNC != 0 {
			// Drop the line that was cut off. Half of "READY=10" would read as "READY=1".
			text = text[:strings.LastIndexByte(text, '\n')+1]
		}
		message := parse(text)
		if message != (Message{}) && s.trusts(control[:controlSize], group) {
			handle(message)
		}
	}
}

func parse(text string) (message Message) {
	for line := range strings.SplitSeq(strings.TrimRight(text, "\x00"), "\n") {
		message.Ready = message.Ready || line == "READY=1"
		message.Watchdog = message.Watchdog || line == "WATCHDOG=1"
		if value, ok := strings.CutPrefix(line, "EXTEND_TIMEOUT_USEC="); ok {
			if micros, err := strconv.ParseUint(value, 10, 64); err == nil {
				message.Extend = time.Duration(min(micros, uint64(maxExtend/time.Microsecond))) * time.Microsecond
			}
		}
	}
	return message
}

// trusts reports whether a message's sender is root, the service's user, or a member of the
// service's process group. A member of the group may have dropped its privileges and become another
// user.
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
		// If this fails, the next daemon removes the file.
		_ = os.Remove(s.Address())
	}
}

// Dirs returns the usual places for a socket, best first.
func Dirs(pebbleDir string) []string {
	return []string{pebbleDir, "/run", os.TempDir(), "/dev/shm"}
}

// listen binds a socket in the first of dirs that the service can reach, or else at an abstract
// address.
func listen(dirs []string, uid, gid int) (*net.UnixConn, error) {
	name := fmt.Sprintf("%s%016x", filePrefix, rand.Uint64())
	senders := []account.Account{{UID: uid, GID: gid}}
	// A service that starts as root may become any user before it sends. So first look for a
	// directory that an unrelated user, here -1, can reach.
	if uid == 0 {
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
				// The directory is read-only or missing, or the path is too long for a socket.
				continue
			}
			if openToAll(path) == nil || uid == os.Getuid() {
				return conn, nil
			}
			conn.Close()
			// If this fails, the next daemon removes the file.
			_ = os.Remove(path)
		}
	}
	return bind("@" + name)
}

func bind(address string) (*net.UnixConn, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: address})
}

// openToAll lets every user send to the socket at a path. It follows no symlink, because another
// user who can write to the directory could have replaced the socket with one.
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

// sweepOnce removes the sockets that a killed daemon left in dir, the first time that dir is used.
// It keeps the sockets of other running daemons, which still accept a connection.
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
				// This may fail for a socket of another user.
				_ = os.Remove(path)
			}
		}
	})
}
