package logger

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/pebble/pebble/internals/phrase"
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

// Level is the severity of an audit event.
type Level string

// The levels of audit events.
const (
	Warn     Level = "WARN"
	Critical Level = "CRITICAL"
)

const maxAuditField = 1024

// auditEvent follows OWASP's logging vocabulary. Alert rules rely on the order.
type auditEvent struct {
	Type        string `json:"type"`
	Datetime    string `json:"datetime"`
	Level       Level  `json:"level"`
	Event       string `json:"event"`
	Description string `json:"description"`
	AppID       string `json:"appid"`
}

// Audit logs a security event, such as "sys_startup:0", as a line whose text
// is one JSON object. Long fields are cut; the object never is.
func (l *Logger) Audit(level Level, event, description string) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(auditEvent{ // strings always encode
		Type:        "security",
		Datetime:    time.Now().UTC().Format(time.RFC3339),
		Level:       level,
		Event:       phrase.Abridge(event, maxAuditField),
		Description: phrase.Abridge(description, maxAuditField),
		AppID:       "pebble",
	})
	l.enqueue(strings.TrimSuffix(text.String(), "\n"), math.MaxInt)
}
