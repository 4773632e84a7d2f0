package logger

import (
	"fmt"
	"math"
	"time"
	"unicode"
	"unicode/utf8"
)

// TimeFormat is the layout of the UTC time that begins a line.
const TimeFormat = "2006-01-02T15:04:05.000Z"

// ownName stands in the place of a service's name in the daemon's own lines.
const ownName = "pebble"

// AppendPrefix appends "TIME [name] ", which begins a line of the daemon's log
// or of a service's.
func AppendPrefix(dst []byte, t time.Time, name string) []byte {
	dst = t.UTC().AppendFormat(dst, TimeFormat)
	dst = append(dst, " ["...)
	dst = appendEscaped(dst, name, math.MaxInt)
	return append(dst, "] "...)
}

// appendLine appends one whole line of the daemon's log, with its text cut after about limit bytes.
func (l *Logger) appendLine(dst []byte, text string, limit int) []byte {
	dst = l.style.AppendPrefix(dst, time.Now(), "", ownName)
	return append(appendEscaped(dst, text, limit), '\n')
}

// appendEscaped appends text with nothing in it that could end a line or drive
// a terminal, and stops with "..." after about limit bytes. The escapes are
// JSON's, so that an audit event stays valid.
func appendEscaped(dst []byte, text string, limit int) []byte {
	start := len(dst)
	for _, r := range text {
		switch {
		case len(dst)-start >= limit:
			return append(dst, "..."...)
		case ' ' <= r && r <= '~':
			dst = append(dst, byte(r))
		case r == '\n':
			dst = append(dst, `\n`...)
		case r == '\r':
			dst = append(dst, `\r`...)
		case r == '\t':
			dst = append(dst, `\t`...)
		case unicode.IsControl(r), r == '\u2028', r == '\u2029':
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}
