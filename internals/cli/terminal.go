package cli

// This file has what depends on whether output goes to a terminal: its size, colours and animation.

import (
	"cmp"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/term"
)

// Terminal control sequences.
const (
	clearLine   = "\r\x1b[K"
	clearScreen = "\x1b[H\x1b[J"
	resetColour = "\x1b[0m"
	red         = "\x1b[31m"
	green       = "\x1b[32m"
	yellow      = "\x1b[33m"
	cyan        = "\x1b[36m"
)

// terminalFD returns the descriptor of a reader or writer, and whether that stream is a terminal.
func terminalFD(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}

func isTerminal(stream any) bool {
	_, ok := terminalFD(stream)
	return ok
}

// terminalSize returns the size of w's terminal, or zeros if w is not a terminal.
func terminalSize(w io.Writer) (width, height int) {
	if fd, ok := terminalFD(w); ok {
		// GetSize returns zeros if it fails.
		width, height, _ = term.GetSize(fd)
	}
	return width, height
}

// columnsOf returns the width of w's terminal. If that is not known, it returns $COLUMNS, or else 80.
func columnsOf(w io.Writer) int {
	width, _ := terminalSize(w)
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	return cmp.Or(width, max(columns, 0), 80)
}

// lineWidth returns the width to which prose for w is wrapped. It is at most 100, even on a wider terminal.
func lineWidth(w io.Writer) int { return min(columnsOf(w), 100) }

// screenWidth is the width that listings must fit, or 0 if they are piped.
func (a *app) screenWidth() int {
	if !isTerminal(a.stdout) {
		return 0
	}
	return columnsOf(a.stdout)
}

// paint gives text the colour of a state, such as green for "active". It leaves the text alone if the state
// has no colour, stdout is not a terminal, or the environment turns colour off.
func (a *app) paint(state, text string) string {
	var colour string
	switch state {
	case "ok", "active", "up", "listening", "Done":
		colour = green
	case "starting", "Doing":
		colour = cyan
	case "stale", "stopped", "backoff", "failing", "undeclared", "blocked", "zombie", "signal", "Hold", "Abort":
		colour = yellow
	case "degraded", "failed", "error", "down", "closed", "exit", "Error":
		colour = red
	}
	if colour == "" || !wantsColour() || !isTerminal(a.stdout) {
		return text
	}
	return colour + text + resetColour
}

func wantsColour() bool { return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" }

// colouredState returns the name of a state, escaped and in that state's colour.
func (a *app) colouredState(state string) string { return a.paint(state, escape(state)) }

// screen returns the terminal on which progress can be drawn, or nil if there is none. It prefers stderr.
func (a *app) screen() io.Writer {
	switch {
	case os.Getenv("TERM") == "dumb":
		return nil
	case isTerminal(a.stderr):
		return a.stderr
	case isTerminal(a.stdout):
		return a.stdout
	}
	return nil
}

// animate redraws one line of progress on the terminal, if there is one, until stop is called, which erases
// the line. Work that ends before the first frame shows nothing.
func (a *app) animate(line func(frame int) string) (stop func()) {
	screen := a.screen()
	if screen == nil {
		return func() {}
	}
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		ticker := time.NewTicker(150 * time.Millisecond)
		defer ticker.Stop()
		for frame := 0; ; frame++ {
			select {
			case <-ticker.C:
				// The line is cut to the terminal's width, because clearLine could not erase a line that
				// had wrapped.
				_, _ = io.WriteString(screen, clearLine+firstBytes(line(frame), lineWidth(screen)-1))
			case <-done:
				if frame > 0 {
					_, _ = io.WriteString(screen, clearLine)
				}
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
	}
}

// spinner returns the character of a spinning mark for one frame of an animation.
func spinner(frame int) string {
	const marks = `|/-\`
	return string(marks[frame%len(marks)])
}
