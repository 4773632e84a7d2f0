package logstate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/servicelog"
)

const (
	syslogStart   = "<13>1 " // user.notice, version 1
	syslogElement = "pebble@28978"

	maxHostName  = 255
	maxAppName   = 48
	maxParamName = 32
	// maxDatagramText keeps a datagram within what common servers take.
	maxDatagramText = 4000

	// UDP has no flow control, and a burst at full speed overflows the server's socket.
	datagramsPerPause = 10
	datagramPause     = time.Millisecond
)

// syslogSender keeps one connection, and dials again after an error.
type syslogSender struct {
	network, address string // empty if the location is not valid
	conn             net.Conn
}

func newSyslogSender(location string) *syslogSender {
	u, err := plan.ParseSyslogURL(location)
	if err != nil {
		return &syslogSender{}
	}
	return &syslogSender{network: u.Scheme, address: u.Host}
}

func (s *syslogSender) send(ctx context.Context, entries []servicelog.Entry, labels *labeller) (int, error) {
	if s.network == "" {
		return 0, errors.New("its location is not tcp://HOST:PORT or udp://HOST:PORT")
	}
	// The first write after the server has gone would succeed, and be lost.
	if s.conn != nil && pendingError(s.conn) != nil {
		s.close()
	}
	if s.conn == nil {
		conn, err := new(net.Dialer).DialContext(ctx, s.network, s.address)
		if err != nil {
			return 0, withoutOwnPort(err)
		}
		s.conn = conn
	}
	write := writeFrames
	if s.network == "udp" {
		write = writeDatagrams
	}
	conn := s.conn
	disarm := context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })
	sent, err := write(conn, entries, newSyslogFormatter(labels))
	if !disarm() || err != nil {
		s.close()
	}
	return sent, withoutOwnPort(err)
}

func (s *syslogSender) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// writeFrames puts each message after its length (RFC 6587), and returns how
// many were written whole.
func writeFrames(conn net.Conn, entries []servicelog.Entry, format syslogFormatter) (int, error) {
	var frames, message []byte
	ends := make([]int, len(entries))
	for i, entry := range entries {
		message = format(message[:0], entry)
		frames = append(strconv.AppendInt(frames, int64(len(message)), 10), ' ')
		frames = append(frames, message...)
		ends[i] = len(frames)
	}
	n, err := conn.Write(frames)
	whole, _ := slices.BinarySearch(ends, n+1)
	return whole, err
}

// writeDatagrams returns how many messages were sent and not known to be refused.
func writeDatagrams(conn net.Conn, entries []servicelog.Entry, format syslogFormatter) (int, error) {
	var message []byte
	sent := 0
	for i, entry := range entries {
		for rest, more := entry.Message, true; more; more = rest != "" {
			if sent++; sent%datagramsPerPause == 0 {
				time.Sleep(datagramPause)
			}
			entry.Message, rest = fitDatagram(rest)
			message = format(message[:0], entry)
			_, err := conn.Write(message)
			if err == nil {
				err = pendingError(conn) // a closed port on this host is known at once
			}
			if err != nil {
				return i, err
			}
		}
	}
	return len(entries), nil
}

// pendingError returns what the kernel already knows to be wrong with conn. It
// does not wait. A syslog server has nothing to say, so any data is discarded.
func pendingError(conn net.Conn) error {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var n int
	var readErr error
	if err := raw.Control(func(fd uintptr) {
		var discard [512]byte
		n, readErr = syscall.Read(int(fd), discard[:])
	}); err != nil {
		return err
	}
	_, stream := conn.(*net.TCPConn)
	switch {
	case errors.Is(readErr, syscall.EAGAIN):
		return nil
	case readErr != nil:
		return &net.OpError{Op: "write", Net: conn.RemoteAddr().Network(), Addr: conn.RemoteAddr(), Err: readErr}
	case n == 0 && stream:
		return io.EOF
	}
	return nil
}

// syslogFormatter appends an entry to dst, as a message of RFC 5424.
type syslogFormatter func(dst []byte, entry servicelog.Entry) []byte

// newSyslogFormatter returns a formatter for one batch.
func newSyslogFormatter(labels *labeller) syslogFormatter {
	host, _ := os.Hostname()           // without one, the field is "-"
	headers := make(map[string]string) // by service: all that stands between time and text
	return func(dst []byte, entry servicelog.Entry) []byte {
		if headers[entry.Service] == "" {
			headers[entry.Service] = syslogHeader(host, entry.Service, labels.of(entry.Service))
		}
		dst = entry.Time.AppendFormat(append(dst, syslogStart...), logger.TimeFormat)
		return append(append(dst, headers[entry.Service]...), entry.Message...)
	}
}

func syslogHeader(host, service string, labels map[string]string) string {
	var b strings.Builder
	b.WriteString(" " + syslogName(host, maxHostName, "") + " " + syslogName(service, maxAppName, ""))
	b.WriteString(" - - [" + syslogElement)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		b.WriteString(" " + syslogName(key, maxParamName, `="]`) + `="`)
		for _, r := range labels[key] {
			switch {
			case r == '"', r == '\\', r == ']':
				b.WriteByte('\\')
			case unicode.IsControl(r):
				r = ' '
			}
			b.WriteRune(r)
		}
		b.WriteByte('"')
	}
	b.WriteString("] ")
	return b.String()
}

// syslogName fits a name to a field that has no escapes, so it cannot end early.
func syslogName(name string, limit int, reserved string) string {
	name = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || strings.ContainsRune(reserved, r) {
			return '_'
		}
		return r
	}, name)
	return cmp.Or(name[:min(len(name), limit)], "-")
}

// fitDatagram cuts a long text, between characters.
func fitDatagram(text string) (piece, rest string) {
	if len(text) <= maxDatagramText {
		return text, ""
	}
	end := maxDatagramText - len("...")
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(text[end]); back++ {
		end--
	}
	return text[:end] + "...", text[end:]
}
