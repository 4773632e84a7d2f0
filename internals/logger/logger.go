// Package logger writes the daemon's own log, as lines of the form
// "TIME [pebble] text".
//
// A caller never waits for the output, which may be full or closed: lines go
// through a bounded queue, and a later line counts those that did not fit.
// Text is escaped, so one call gives exactly one line.
package logger

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// AtomicWrite is the most bytes that one write to a pipe can hold without being mixed with other writes
	// (PIPE_BUF). It matters because stdout and stderr are often the same pipe.
	AtomicWrite = 4096

	// maxText bounds the text of a line, so that with its prefix the line is still one atomic write.
	maxText = 4000
	// maxQueued is the size of the queue, in bytes, at which further lines are dropped.
	maxQueued = 1 << 20
	// batchDelay is the pause after a write of busyLines lines or more. A busy log is thus written in
	// batches, while a quiet log is written at once.
	batchDelay   = 5 * time.Millisecond
	busyLines    = 8
	closeTimeout = time.Second
)

// Logger is the daemon's log. It is safe for concurrent use.
type Logger struct {
	w     io.Writer
	debug bool
	// style is nil unless a person reads the log on a terminal.
	style *TerminalStyle
	// closing is cancelled by Close, and from then on cuts every batchDelay short.
	closing      context.Context
	beginClosing context.CancelFunc

	mu    sync.Mutex
	queue []byte
	// dropped counts the lines that did not fit in the queue since drain last emptied it.
	dropped int
	// done is not nil while the drain goroutine runs, and is closed as that goroutine ends.
	done chan struct{}

	// Only the drain goroutine uses the fields below, so they need no lock.

	// failed counts the lines that were dropped or that w refused, and that have not been reported yet.
	failed int
	// midLine is true if w took part of a line and then failed, so that the next write must end that line.
	midLine bool
}

// New returns a logger that writes to w, and shows Debugf only if debug is set.
func New(w io.Writer, debug bool) *Logger {
	l := &Logger{w: w, debug: debug}
	l.closing, l.beginClosing = context.WithCancel(context.Background())
	return l
}

// NewWithStyle is New with a style, which may be nil. A log with a style is one that a person reads as it comes, so
// audit events and routine lines are left out of it.
func NewWithStyle(w io.Writer, debug bool, style *TerminalStyle) *Logger {
	l := New(w, debug)
	l.style = style
	return l
}

// Routinef is Printf for a line that only a record needs, such as that of a request. On a terminal it is Debugf.
func (l *Logger) Routinef(format string, args ...any) {
	if l.style != nil {
		l.Debugf(format, args...)
	} else {
		l.Printf(format, args...)
	}
}

// Printf logs one line. Text past 4000 bytes is cut.
func (l *Logger) Printf(format string, args ...any) {
	l.enqueue(fmt.Sprintf(format, args...), maxText)
}

// Debugf is Printf for a logger in debug mode, and otherwise does nothing.
func (l *Logger) Debugf(format string, args ...any) {
	if l.debug {
		l.enqueue("DEBUG "+fmt.Sprintf(format, args...), maxText)
	}
}

// Close waits, for a second at most, until the queue is written. Lines logged
// later are still accepted, but nothing waits for them.
func (l *Logger) Close() {
	l.beginClosing()
	l.mu.Lock()
	done := l.done
	l.mu.Unlock()
	if done == nil {
		return
	}
	select {
	case <-done:
	case <-time.After(closeTimeout):
	}
}

// enqueue adds a line to the queue, or drops it if the queue is full. It starts drain if that is not running.
func (l *Logger) enqueue(text string, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) >= maxQueued {
		l.dropped++
		return
	}
	l.queue = l.appendLine(l.queue, text, limit)
	if l.done == nil {
		l.done = make(chan struct{})
		go l.drain()
	}
}

// drain writes the queue to w. Its goroutine runs only while there is something to write.
func (l *Logger) drain() {
	var batch []byte
	for {
		l.mu.Lock()
		if len(l.queue) == 0 {
			close(l.done)
			l.queue = nil
			l.done = nil
			l.mu.Unlock()
			return
		}
		batch, l.queue = l.queue, batch[:0]
		dropped := l.dropped
		l.dropped = 0
		l.mu.Unlock()

		l.write(batch)
		l.failed += dropped
		l.reportLoss()
		if bytes.Count(batch, []byte{'\n'}) >= busyLines {
			select {
			case <-time.After(batchDelay):
			case <-l.closing.Done():
			}
		}
	}
}

// write passes lines to w in pieces of at most AtomicWrite bytes where it can, and counts the lines that w
// refuses.
func (l *Logger) write(lines []byte) {
	for len(lines) > 0 && l.reportLoss() {
		size := len(lines)
		if size > AtomicWrite {
			if i := bytes.LastIndexByte(lines[:AtomicWrite], '\n'); i >= 0 {
				size = i + 1
			}
		}
		n, err := l.w.Write(lines[:size])
		if err != nil {
			l.midLine = n > 0 && lines[n-1] != '\n'
			lines = lines[n:]
			break
		}
		lines = lines[size:]
	}
	l.failed += bytes.Count(lines, []byte{'\n'})
}

// reportLoss logs how many lines were lost, if any were. It returns false if w refuses that line too.
func (l *Logger) reportLoss() bool {
	if l.failed == 0 {
		return true
	}
	var line []byte
	if l.midLine {
		line = append(line, '\n')
	}
	line = l.appendLine(line, fmt.Sprintf("Log output was blocked: dropped %d lines.", l.failed), maxText)
	n, err := l.w.Write(line)
	if n > 0 {
		l.midLine = line[n-1] != '\n'
	}
	if err == nil {
		l.failed = 0
	}
	return err == nil
}
