package client

import (
	"time"
)

// LogEntry is one line of a service's output, without its newline.
type LogEntry struct {
	Time    time.Time `json:"time"`
	Service string    `json:"service"`
	Message string    `json:"message"`
}
