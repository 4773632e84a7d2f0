package logger

import (
	"encoding/json"
	"math"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/phrase"
)

// Level is the severity of an audit event.
type Level string

// The levels of audit events.
const (
	Warn     Level = "WARN"
	Critical Level = "CRITICAL"
)

const maxAuditField = 1024

// auditEvent follows OWASP's logging vocabulary. Users' alert rules rely on the order of the fields.
type auditEvent struct {
	Type        string `json:"type"`
	Datetime    string `json:"datetime"`
	Level       Level  `json:"level"`
	Event       string `json:"event"`
	Description string `json:"description"`
	AppID       string `json:"appid"`
}

// Audit logs a security event, such as "sys_startup:0", as a line whose text is one JSON object. A long event
// or description is cut, but the line is not, so that the JSON stays valid.
func (l *Logger) Audit(level Level, event, description string) {
	if l.style != nil {
		return
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	// Encoding a struct of strings cannot fail.
	_ = encoder.Encode(auditEvent{
		Type:        "security",
		Datetime:    time.Now().UTC().Format(time.RFC3339),
		Level:       level,
		Event:       phrase.Abridge(event, maxAuditField),
		Description: phrase.Abridge(description, maxAuditField),
		AppID:       "pebble",
	})
	l.enqueue(strings.TrimSuffix(text.String(), "\n"), math.MaxInt)
}
