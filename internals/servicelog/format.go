package servicelog

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/pebble/pebble/internals/logger"
)

// Format is how the echo writes a line.
type Format string

// The formats.
const (
	Text Format = "text" // after its time and service
	Raw  Format = "raw"  // as it was written
	JSON Format = "json" // as an object with its time and service
)

// maxHeld is how much of a line the raw and JSON formats hold back for its end.
const maxHeld = 1 << 20

// EchoAs sets the echo's format. It must come before the first Capture.
func (h *Hub) EchoAs(format Format) {
	if h.echo != nil && (format == Raw || format == JSON) {
		h.echo.printer.format = format
		h.echo.printer.held = make(map[uint32][]byte)
	}
}

// printWhole prints only whole lines, as a program will parse them. Every
// capture ends its last line.
func (p *printer) printWhole(from origin, text []byte) {
	if from.continued {
		text = append(p.held[from.capture], text...)
	}
	delete(p.held, from.capture)
	for len(text) > 0 {
		line, rest, whole := bytes.Cut(text, newline)
		if !whole && len(line) < maxHeld {
			p.held[from.capture] = bytes.Clone(line)
			return
		}
		if p.format == JSON {
			line = jsonLine(time.Unix(0, from.time), from.service, string(line))
		}
		if len(p.out)+len(line) >= p.size && !p.flush() {
			p.lost += bytes.Count(text, newline)
			return
		}
		p.out = append(append(p.out, line...), '\n')
		text = rest
	}
}

func jsonLine(t time.Time, service, message string) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(struct { // strings always encode
		Time    string `json:"time"`
		Service string `json:"service"`
		Message string `json:"message"`
	}{t.UTC().Format(logger.TimeFormat), service, message})
	return bytes.TrimSuffix(line.Bytes(), newline)
}
