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

// AppendPrefix appends "TIME [name] ", which begins a line of the daemon's log
// or of a service's.
func AppendPrefix(dst []byte, t time.Time, name string) []byte {
	dst = t.UTC().AppendFormat(dst, TimeFormat)
	dst = append(dst, " ["...)
	dst = appendEscaped(dst, name, math.MaxInt)
	return append(dst, "] "...)
}

// appendLine appends one whole line of the daemon's log, with its text cut after about limit bytes.
func appendLine(dst []byte, text string, limit int) []byte {
	dst = AppendPrefix(dst, time.Now(), "pebble")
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
