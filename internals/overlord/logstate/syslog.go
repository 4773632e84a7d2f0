package logstate

// This file is the sender of syslog targets. It writes messages of RFC 5424, over TCP or UDP.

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
	// syslogStart is the priority user.notice, and version 1 of the format.
	syslogStart = "<13>1 "
	// syslogElement is the id of the structured data element that holds the labels.
	syslogElement = "pebble@28978"

	// These are the RFC's limits on the length of its fields.
	maxHostName  = 255
	maxAppName   = 48
	maxParamName = 32
	// maxDatagramText keeps a datagram within the size that common servers accept.
	maxDatagramText = 4000

	// The sender pauses after every few datagrams. UDP has no flow control, so a burst at full speed would
	// overflow the server's socket.
	datagramsPerPause = 10
	datagramPause     = time.Millisecond
)

// syslogSender keeps one connection, and dials again after an error.
type syslogSender struct {
	// network and address are empty if the target's location is not valid.
	network, address string
	conn             net.Conn
}

func newSyslogSender(location string) *syslogSender {
	u, err := plan.ParseSyslogURL(location)
	if err != nil {
		return &syslogSender{}
	}
	return &syslogSender{network: u.Scheme, address: u.Host}
}

// send writes entries to the syslog server. It returns how many of the first entries are done with: those were
// delivered or, if the error is a *refusal, refused. The rest are still to be sent.
func (s *syslogSender) send(ctx context.Context, entries []servicelog.Entry, labels *labeller) (int, error) {
	if s.network == "" {
		return 0, errors.New("its location is not tcp://HOST:PORT or udp://HOST:PORT")
	}
	// Look for a closed connection first. The first write after the server has gone would succeed, and its
	// lines would be lost.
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
	// A write takes no context, so a deadline interrupts it. A connection whose deadline was set is not
	// used again.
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

// writeFrames writes messages to a TCP stream, each preceded by its length (RFC 6587). It returns how many
// were written whole.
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

// writeDatagrams sends each entry as one datagram, or as several if it is long. It returns how many entries
// were sent without a known failure.
func writeDatagrams(conn net.Conn, entries []servicelog.Entry, format syslogFormatter) (int, error) {
	var message []byte
	sent := 0
	for i, entry := range entries {
		for rest, more := entry.Message, true; more; more = rest != "" {
			sent++
			if sent%datagramsPerPause == 0 {
				time.Sleep(datagramPause)
			}
			entry.Message, rest = fitDatagram(rest)
			message = format(message[:0], entry)
			_, err := conn.Write(message)
			if err == nil {
				// If the port is closed and is on this host, the kernel already knows that the datagram was
				// refused.
				err = pendingError(conn)
			}
			if err != nil {
				return i, err
			}
		}
	}
	return len(entries), nil
}

// pendingError returns any error that the kernel already holds for conn, without waiting. It finds that by
// a read. A syslog server sends no replies, so any data that is read is discarded.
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
	// If the host's name is not known, the field is "-".
	host, _ := os.Hostname()
	// headers caches, for each copy of a service, the part of a message between the time and the text.
	headers := make(map[string]string)
	return func(dst []byte, entry servicelog.Entry) []byte {
		procID := "-"
		if entry.Replica != nil {
			procID = strconv.Itoa(*entry.Replica)
		}
		// The key is not phrase.Copy, because another service may be named "web#2".
		key := procID + " " + entry.Service
		if headers[key] == "" {
			headers[key] = syslogHeader(host, entry.Service, procID, labels.of(entry.Service))
		}
		dst = entry.Time.AppendFormat(append(dst, syslogStart...), logger.TimeFormat)
		return append(append(dst, headers[key]...), entry.Message...)
	}
}

// syslogHeader returns the fields between a message's time and its text, with the labels escaped.
func syslogHeader(host, service, procID string, labels map[string]string) string {
	var b strings.Builder
	b.WriteString(" " + syslogName(host, maxHostName, "") + " " + syslogName(service, maxAppName, ""))
	b.WriteString(" " + procID + " - [" + syslogElement)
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

// syslogName makes a name fit a syslog field. Such a field has no escapes, so each character that could end
// it early becomes "_". reserved lists further characters that this field forbids.
func syslogName(name string, limit int, reserved string) string {
	name = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || strings.ContainsRune(reserved, r) {
			return '_'
		}
		return r
	}, name)
	return cmp.Or(name[:min(len(name), limit)], "-")
}

// fitDatagram splits off as much of a text as one datagram holds. It cuts between characters, and ends a
// piece that was cut with "...".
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
