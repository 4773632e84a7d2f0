package servicelog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/phrase"
)

// This file formats and writes the echo, which is the copy of the services' output that goes to the daemon's
// stdout under --verbose. The output comes from captures. A capture is the pipe of one process, and has an id.

// Format is how the echo writes a line. The zero Format is Text.
type Format string

const (
	// Text writes each line after its time and the name of its service.
	Text Format = "text"
	// Raw writes each line exactly as the service wrote it.
	Raw Format = "raw"
	// JSON writes each line as an object with its time and its service.
	JSON Format = "json"
)

// maxHeld is how much of an unfinished line the Raw and JSON formats hold back while they wait for
// its end.
const maxHeld = 1 << 20

var newline = []byte{'\n'}

// printer writes output to stdout, in a Format.
type printer struct {
	w io.Writer
	// size is the most bytes that are passed to one write.
	size  int
	epoch time.Time
	// began is when the current write began, as the time since epoch, which is when the printer was
	// made. It is 0 between writes.
	began atomic.Int64

	format Format
	// style makes the prefixes of the Text format. It is nil for the usual ones.
	style *logger.TerminalStyle
	// held has the unfinished lines of the Raw and JSON formats, by the id of their capture.
	held map[uint32][]byte

	// out is formatted output that has not been written yet. prefix is a buffer for a line's time
	// and service.
	out, prefix []byte
	// open is the id of the capture whose unfinished line was printed last, or 0 if the last line
	// is complete.
	open uint32
	// midLine is true if the last byte that w accepted was not a newline.
	midLine bool
	// lost counts the lines that were dropped and have not been reported yet.
	lost int
}

// writeSize returns how many bytes to write to w at once. For a pipe, a socket or a terminal the
// size is small, so that each write is atomic, and a slow reader is seen to make progress. A
// regular file has no reader to wait for, so it gets large writes.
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

// printPart prints output in the Text format. A capture's unfinished line is continued in place,
// unless another capture has printed since. In that case the rest of the line becomes a line of its
// own.
func (p *printer) printPart(from origin, text []byte) {
	name := phrase.Copy(from.service, from.tag.replica())
	p.prefix = p.style.AppendPrefix(p.prefix[:0], time.Unix(0, from.time), from.service, name)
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
		text = text[size:]
		prefix = p.prefix
	}
}

// printWhole prints output in the Raw or JSON format. It prints only whole lines, because a program
// will parse them. No line is held for ever, because a capture finishes its last line when it ends.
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
			line = jsonLine(time.Unix(0, from.time), from.service, from.tag.replica(), string(line))
		}
		if len(p.out)+len(line) >= p.size && !p.flush() {
			p.lost += bytes.Count(text, newline)
			return
		}
		p.out = append(append(p.out, line...), '\n')
		text = rest
	}
}

func jsonLine(t time.Time, service string, replica *int, message string) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	// Encoding strings and numbers cannot fail.
	_ = encoder.Encode(struct {
		Time    string `json:"time"`
		Service string `json:"service"`
		Replica *int   `json:"replica,omitempty"`
		Message string `json:"message"`
	}{t.UTC().Format(logger.TimeFormat), service, replica, message})
	return bytes.TrimSuffix(line.Bytes(), newline)
}

// flush writes p.out, and reports whether stdout accepted all of it. It counts the refused lines as
// lost.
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

// reportLoss prints a notice of how many lines were dropped, if any were. It returns false if
// stdout refuses the notice.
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
	// Forget the unfinished lines, because their ends may be among the dropped output.
	clear(p.held)
	notice := fmt.Sprintf("Stdout was blocked: dropped %d lines of service output.", p.lost)
	if p.format == JSON {
		line = append(line, jsonLine(time.Now(), "pebble", nil, notice)...)
	} else {
		line = append(p.style.AppendPrefix(line, time.Now(), "", "pebble"), notice...)
	}
	if len(p.write(append(line, '\n'))) > 0 {
		return false
	}
	p.lost = 0
	return true
}

// write writes data to stdout, and returns the part that stdout refused.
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
