package servicelog

import (
	"bytes"
	"slices"
	"strings"
)

const (
	// tailLines and tailBytes bound what Capture.Tail returns.
	tailLines = 100
	tailBytes = 16 << 10
	// elision replaces the middle of a line that is too long for the tail. Both ends of the line
	// are kept, because its beginning names the error, and the daemon's messages quote the last 2
	// KiB of the output.
	elision        = " (...) "
	elidedLineSize = 2*(2<<10) + len(elision)
	// minElidedLine is the least room in which the two ends of a line are still worth keeping.
	minElidedLine = 80
	// A heading is the unindented line above a stack trace, which usually names the error. If a
	// trace does not fit in the tail, up to maxHeading bytes of its heading are kept, and
	// omittedFrames stands for the frames that were left out below the heading.
	maxHeading    = 1 << 10
	omittedFrames = "\t(...)"
)

// tail is the last output of one process, which the daemon quotes when the process fails. It is
// kept apart from the service's ring, because the ring may be smaller than a stack trace, and the
// service's other processes write to the ring as well.
type tail struct {
	// text holds the finished lines. It keeps twice as much as tailBytes, so that it still has the
	// beginning of the oldest line that partly fits.
	text deque[byte]
	// line is the unfinished line. isElided is true if the middle of that line has been removed.
	line     []byte
	isElided bool
	// droppedHeading is the last unindented line that began in output which text no longer holds.
	droppedHeading string
}

func (t *tail) write(data []byte) {
	// Take the data in pieces of tailBytes. Then only the first and the last line of a piece can be
	// too long, because they may continue in a neighbouring piece.
	for piece := range slices.Chunk(data, tailBytes) {
		first, last := bytes.IndexByte(piece, '\n'), bytes.LastIndexByte(piece, '\n')
		if first >= 0 {
			t.extendLine(piece[:first])
			t.text.push(t.lastLine()...)
			t.text.push(piece[first : last+1]...)
			t.dropBefore(t.text.end - 2*tailBytes - 2)
			t.line = t.line[:0]
			t.isElided = false
			if cap(t.line) > maxMessage {
				t.line = nil
			}
		}
		t.extendLine(piece[last+1:])
	}
}

// dropBefore forgets the text before a position. It remembers the last unindented line there, which
// may be the heading of a stack trace that remains.
func (t *tail) dropBefore(position int64) {
	if position <= t.text.start {
		return
	}
	if heading, found := t.headingAt(position); found {
		t.droppedHeading = heading
	}
	t.text.dropBefore(position)
}

// headingAt returns the last unindented line that begins in the text at or before a position.
func (t *tail) headingAt(position int64) (heading string, found bool) {
	for start := min(position, t.text.end-1); start >= t.text.start; start-- {
		followsNewline := start > t.text.start && t.text.at(start-1) == '\n'
		beginsLine := start == 0 || followsNewline
		if beginsLine && !isIndent(t.text.at(start)) {
			heading, _, _ = strings.Cut(copyText(&t.text, start, min(start+maxHeading, t.text.end)), "\n")
			return heading, true
		}
	}
	return "", false
}

func isIndent(first byte) bool { return first == ' ' || first == '\t' || first == '\n' }

func (t *tail) extendLine(text []byte) {
	t.line = append(t.line, text...)
	if len(t.line) > tailBytes {
		t.line = append(t.line[:0], elide(string(t.line), elidedLineSize)...)
		t.isElided = true
	}
}

// lastLine returns the unfinished line as it would be kept if it ended now.
func (t *tail) lastLine() []byte {
	if t.isElided {
		return []byte(elide(string(t.line), elidedLineSize))
	}
	return t.line
}

// lines returns the newest lines that fit the bounds, and whether others came before them.
func (t *tail) lines() (lines []string, more bool) {
	text := copyText(&t.text, t.text.start, t.text.end) + string(t.lastLine())
	if text == "" {
		return nil, false
	}
	text = strings.TrimSuffix(text, "\n")
	more = true
	for room := tailBytes; more && room >= 0 && len(lines) < tailLines; {
		newline := strings.LastIndexByte(text, '\n')
		line := text[newline+1:]
		if len(line) > room {
			if room < minElidedLine {
				break
			}
			line = elide(line, room)
		}
		// Clone the line, so that keeping it does not keep all of text in memory.
		lines = append(lines, strings.Clone(line))
		room -= len(line) + len("\n")
		text = text[:max(0, newline)]
		more = newline >= 0
	}
	slices.Reverse(lines)
	if more && len(lines) > 0 && lines[0] != "" && isIndent(lines[0][0]) {
		lines = t.withHeading(lines, t.text.start+int64(len(text)))
	}
	return lines, more
}

// withHeading is for lines that begin in the middle of a stack trace. It puts the last unindented
// line before position above them, and drops the oldest of them to make room. For a stack overflow,
// Java prints 1,024 frames, and names the error only above them.
func (t *tail) withHeading(lines []string, position int64) []string {
	heading, found := t.headingAt(position)
	if !found {
		heading = t.droppedHeading
	}
	if heading == "" {
		return lines
	}
	size := len(heading) + len("\n") + len(omittedFrames) + len("\n") + len(strings.Join(lines, "\n"))
	for i, line := range lines {
		if len(lines)-i+2 <= tailLines && size <= tailBytes {
			return slices.Concat([]string{heading, omittedFrames}, lines[i:])
		}
		if line != "" && !isIndent(line[0]) {
			// This line is the heading of another trace, so do not drop it to make room for an
			// older heading.
			break
		}
		size -= len(line) + len("\n")
	}
	return lines
}

// elide shortens a line to size bytes by removing its middle. The line must be longer than size.
// The cut may split a character, just as a read of the pipe may.
func elide(line string, size int) string {
	kept := size - len(elision)
	return line[:kept-kept/2] + elision + line[len(line)-kept/2:]
}
