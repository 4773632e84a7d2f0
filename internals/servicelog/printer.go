package servicelog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/logger"
)

// Format is how the echo writes a line. The zero Format is Text.
type Format string

// The formats.
const (
	Text Format = "text" // after its time and service
	Raw  Format = "raw"  // as it was written
	JSON Format = "json" // as an object with its time and service
)

// maxHeld is how much of a line the raw and JSON formats hold back for its end.
const maxHeld = 1 << 20

var newline = []byte{'\n'}

// printer writes output to stdout, in a Format.
type printer struct {
	w     io.Writer
	size  int // of the largest write
	epoch time.Time
	began atomic.Int64 // the write under way, as time since epoch; 0 if none

	format Format
	held   map[uint32][]byte // unfinished lines, by capture, for Raw and JSON

	out, prefix []byte
	open        uint32 // the capture whose line is unfinished, or 0
	midLine     bool   // the last byte that w took was not a newline
	lost        int    // lines dropped and not yet reported
}

// writeSize is small for a pipe, socket or terminal, so that each write is
// atomic and a slow reader is seen to make progress. A file has no reader.
func writeSize(w io.Writer) int {
	if file, ok := w.(io.Seeker); ok {
		if _, err := file.Seek(0, io.SeekCurrent); err == nil {
			return readSize
		}
	}
	return logger.AtomicWrite
}

// blockedFor returns how long the write under way has taken. Any goroutine may call it.
func (p *printer) blockedFor() time.Duration {
	if began := p.began.Load(); began != 0 {
		return time.Since(p.epoch) - time.Duration(began)
	}
	return 0
}

func (p *printer) print(batch *echoBatch) {
	text := batch.text
	for _, part := range batch.parts {
		switch {
		case !p.reportLoss():
			p.lost += bytes.Count(text[:part.size], newline)
		case p.format == Raw, p.format == JSON:
			p.printWhole(part.origin, text[:part.size])
		default:
			p.printPart(part.origin, text[:part.size])
		}
		text = text[part.size:]
		p.lost += part.dropped
	}
	p.flush()
	p.reportLoss()
}

// printPart lets a capture go on with its unfinished line, unless another has
// written since. The rest is then a line of its own.
func (p *printer) printPart(from origin, text []byte) {
	p.prefix = logger.AppendPrefix(p.prefix[:0], time.Unix(0, from.time), from.service)
	prefix := p.prefix
	if from.continued && p.open == from.capture {
		prefix = nil
	} else {
		if p.open != 0 {
			p.out = append(p.out, '\n')
			p.open = 0
		}
		if from.continued {
			text = bytes.TrimPrefix(text, newline)
		}
	}
	for len(text) > 0 {
		size := bytes.IndexByte(text, '\n') + 1
		p.open = 0
		if size == 0 {
			size = len(text)
			p.open = from.capture
		}
		if len(p.out)+len(prefix)+size > p.size && !p.flush() {
			p.lost += bytes.Count(text, newline)
			return
		}
		p.out = append(append(p.out, prefix...), text[:size]...)
		text, prefix = text[size:], p.prefix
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

// flush writes p.out, and counts the lines that stdout refused.
func (p *printer) flush() bool {
	rest := p.write(p.out)
	if len(rest) > 0 {
		p.lost += max(1, bytes.Count(rest, newline))
	}
	p.out = p.out[:0]
	if cap(p.out) > 2*p.size {
		p.out = nil
	}
	return len(rest) == 0
}

// reportLoss says how many lines were dropped, if any, and reports whether
// stdout seems to work.
func (p *printer) reportLoss() bool {
	if p.lost == 0 {
		return true
	}
	p.flush()
	var line []byte
	p.open = 0
	if p.midLine {
		line = append(line, '\n')
	}
	clear(p.held) // their ends may be among the lost
	if notice := fmt.Sprintf("Stdout was blocked: dropped %d lines of service output.", p.lost); p.format == JSON {
		line = append(line, jsonLine(time.Now(), "pebble", notice)...)
	} else {
		line = append(logger.AppendPrefix(line, time.Now(), "pebble"), notice...)
	}
	if len(p.write(append(line, '\n'))) > 0 {
		return false
	}
	p.lost = 0
	return true
}

// write returns the part of data that stdout refused.
func (p *printer) write(data []byte) []byte {
	defer p.began.Store(0)
	for len(data) > 0 {
		p.began.Store(int64(max(1, time.Since(p.epoch))))
		n, err := p.w.Write(data[:min(len(data), p.size)])
		if n > 0 {
			p.midLine = data[n-1] != '\n'
		}
		data = data[n:]
		if err != nil {
			break
		}
	}
	return data
}
