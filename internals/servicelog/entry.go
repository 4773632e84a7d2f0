package servicelog

import (
	"strings"
	"time"
	"unicode/utf8"
)

const (
	maxMessage = 4096
	// maxWholeLine is the longest line that a whole feed gives as one entry.
	maxWholeLine = 64 << 10
	// maxJSONLine is the longest line of /v1/logs that upstream's client reads.
	maxJSONLine = 5120
	jsonFrame   = len(`{"time":"2006-01-02T15:04:05.000Z","service":"","message":""}` + "\n")
	// minJSONMessage keeps pieces useful when a service's name is absurdly long.
	minJSONMessage = 256
	longestEscape  = len(`\u0000`)
)

// Truncated is the message that stands for the lines that a slow reader missed.
const Truncated = "(... output truncated ...)"

// Entry is a line of output without its newline, or a piece of a long one.
//
// Time is in UTC, to the millisecond, and is when the line's first byte
// arrived. Message has at most 4096 bytes, and fewer if the entry would
// otherwise take more than 5120 as a line of JSON. From a whole feed it has at
// most 64 KiB.
type Entry struct {
	Time    time.Time
	Service string
	Message string
}

// origin says where and when some output began.
type origin struct {
	service   string
	time      int64 // Unix nanoseconds
	capture   uint32
	continued bool // it goes on with a line of which part was published
}

func (o origin) entry(message string) Entry {
	return Entry{time.UnixMilli(o.time / int64(time.Millisecond)).UTC(), o.service, message}
}

// chunk is whole lines, or part of one, that arrived together.
type chunk struct {
	origin
	text string
}

func (c *chunk) lines() int { return strings.Count(c.text, "\n") }

// weight is the memory that a queued chunk takes.
func (c *chunk) weight() int { return len(c.text) + chunkOverhead }

// take moves entries from the front of c to dst, until dst has limit of them.
func (c *chunk) take(dst []Entry, limit int, whole bool) []Entry {
	if c.continued {
		c.text = strings.TrimPrefix(c.text, "\n")
		c.continued = false
	}
	longest, room := maxMessage, max(maxJSONLine-jsonFrame-jsonSize(c.service), minJSONMessage)
	if whole {
		longest, room = maxWholeLine, maxWholeLine*longestEscape
	}
	for c.text != "" && len(dst) < limit {
		// Look no further than a piece can reach, or a long line is quadratic.
		line, _, _ := strings.Cut(c.text[:min(len(c.text), longest+utf8.UTFMax)], "\n")
		message := line[:pieceSize(line, longest, room)]
		dst = append(dst, c.entry(message))
		c.text = strings.TrimPrefix(c.text[len(message):], "\n")
	}
	return dst
}

// pieceSize returns how much of line makes one message, given room for its JSON.
func pieceSize(line string, longest, room int) int {
	if len(line)*longestEscape <= room {
		return len(line)
	}
	for i := 0; i < len(line); {
		size, encoded := measureRune(line[i:])
		room -= encoded
		if room < 0 || i+size > longest {
			return i
		}
		i += size
	}
	return len(line)
}

func jsonSize(s string) (total int) {
	for s != "" {
		size, encoded := measureRune(s)
		s, total = s[size:], total+encoded
	}
	return total
}

// measureRune returns the size of the first character of s, as it is and in JSON.
func measureRune(s string) (size, encoded int) {
	r, size := utf8.DecodeRuneInString(s)
	switch {
	case r == '"', r == '\\', r == '\r', r == '\t':
		return size, 2
	case r < ' ', r == '\u2028', r == '\u2029', r == utf8.RuneError && size == 1:
		return size, longestEscape
	}
	return size, size
}
