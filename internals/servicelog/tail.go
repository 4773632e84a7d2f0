package servicelog

import (
	"bytes"
	"slices"
	"strings"
)

const (
	// The bounds on what Capture.Tail returns.
	tailLines = 100
	tailBytes = 16 << 10
	// elision stands for the middle of a line that is too long for the tail. Both ends stay, as
	// the beginning of a line names an error, and messages quote the last 2 KiB of the output.
	elision        = " (...) "
	elidedLineSize = 2*(2<<10) + len(elision)
	// minElidedLine is the least room in which the two ends of a line are still worth keeping.
	minElidedLine = 80
	// maxHeading bounds the line that is kept from above a stack trace which does not fit, and
	// omittedFrames stands for the frames between that line and the rest.
	maxHeading    = 1 << 10
	omittedFrames = "\t(...)"
)

// tail is the last output of one process. It is kept apart from the ring, which may be
// smaller than a stack trace, and which the service's other processes write to as well.
type tail struct {
	// text is the finished lines. It reaches back twice as far as tailBytes, so that it has
	// the beginning of the oldest line that partly fits.
	text deque[byte]
	// line is the unfinished line, and isElided is true if that has lost its middle.
	line     []byte
	isElided bool
	// droppedHeading is the last unindented line that begins before text does.
	droppedHeading string
}

func (t *tail) write(data []byte) {
	// Only the first and the last line of a piece can be longer than tailBytes.
	for piece := range slices.Chunk(data, tailBytes) {
		first, last := bytes.IndexByte(piece, '\n'), bytes.LastIndexByte(piece, '\n')
		if first >= 0 {
			t.extendLine(piece[:first])
			t.text.push(t.lastLine()...)
			t.text.push(piece[first : last+1]...)
			t.dropBefore(t.text.end - 2*tailBytes - 2)
			t.line, t.isElided = t.line[:0], false
			if cap(t.line) > maxMessage {
				t.line = nil
			}
		}
		t.extendLine(piece[last+1:])
	}
}

// dropBefore forgets the text before a position. It keeps the line that may head what remains.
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
		t.line, t.isElided = append(t.line[:0], elide(string(t.line), elidedLineSize)...), true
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
		lines = append(lines, strings.Clone(line)) // so that a kept line does not pin all of text
		room -= len(line) + len("\n")
		text, more = text[:max(0, newline)], newline >= 0
	}
	slices.Reverse(lines)
	if more && len(lines) > 0 && lines[0] != "" && isIndent(lines[0][0]) {
		lines = t.withHeading(lines, t.text.start+int64(len(text)))
	}
	return lines, more
}

// withHeading puts the unindented line from before a position above lines that begin in the
// middle of a stack trace. Java prints 1,024 frames for a stack overflow, and the error only above them.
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
			break // this line heads a trace of its own, and is not worth giving up
		}
		size -= len(line) + len("\n")
	}
	return lines
}

// elide takes the middle out of a line that is longer than size. It may cut a character, as a read of the pipe may.
func elide(line string, size int) string {
	kept := size - len(elision)
	return line[:kept-kept/2] + elision + line[len(line)-kept/2:]
}
