package servicelog

import (
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// maxMessage is the most bytes in an entry's message. A longer line becomes several entries.
	maxMessage = 4096
	// maxWholeLine replaces maxMessage for a consumer that parses lines, and so asks NewWholeFeed
	// for them unsplit.
	maxWholeLine = 64 << 10
	// maxJSONLine is the longest line of a /v1/logs response that upstream Pebble's client can
	// read.
	maxJSONLine = 5120
	// jsonFrame is the size of such a line without its service and its message.
	jsonFrame = len(`{"time":"2006-01-02T15:04:05.000Z","service":"","message":""}` + "\n")
	// jsonReplica is the most that the number of a copy adds to such a line.
	jsonReplica = len(`"replica":255,`)
	// minJSONMessage is the least room that a message gets, even if a service's name is so long
	// that the line then exceeds maxJSONLine.
	minJSONMessage = 256
	longestEscape  = len(`\u0000`)
)

// Truncated is the message that stands for the lines that a slow reader missed.
const Truncated = "(... output truncated ...)"

// Entry is a line of output without its newline, or a piece of a long line.
//
// Time is when the line's first byte arrived, in UTC and to the millisecond. Message has at most
// 4096 bytes, and fewer if the entry would otherwise take more than 5120 bytes as a line of JSON.
// In an entry from a NewWholeFeed, Message has up to 64 KiB.
type Entry struct {
	Time    time.Time
	Service string
	// Replica is the number of the copy that wrote the line. It is nil for a service without
	// replicas, and in a Truncated entry. Entries may share the number, so it must not be changed.
	Replica *int
	Message string
}

// replicaTag says which copy of a service wrote some output. The tag is the copy's number plus one,
// or 0 for a service without replicas. It is small so that it fits in the spare bits of the structs
// that hold it, and so costs no memory.
type replicaTag uint16

const (
	maxReplica = 255
	// tagBits is how many bits hold the tag of any copy up to maxReplica.
	tagBits = 9
)

func (t replicaTag) replica() *int {
	if t == 0 {
		return nil
	}
	return new(int(t) - 1)
}

// origin says where and when some output began.
type origin struct {
	service string
	// time is in Unix nanoseconds.
	time int64
	// capture is the id of the Capture that read the output.
	capture uint32
	tag     replicaTag
	// continued is true if the output continues a line whose beginning has already been published,
	// which means passed on to those who follow the output.
	continued bool
}

// entryTime returns the time as an Entry has it.
func (o origin) entryTime() time.Time { return time.UnixMilli(o.time / int64(time.Millisecond)).UTC() }

// truncated returns the entry that stands for lines of the service that were lost. The entry names
// no copy, because the lines may have come from any of them.
func (o origin) truncated() Entry {
	return Entry{Time: o.entryTime(), Service: o.service, Message: Truncated}
}

// chunk is output that arrived together. It is either whole lines or a part of one line.
type chunk struct {
	origin
	text string
}

func (c *chunk) lines() int { return strings.Count(c.text, "\n") }

// weight is the memory that a queued chunk takes.
func (c *chunk) weight() int { return len(c.text) + chunkOverhead }

// take moves entries from the front of c to dst, until dst has limit entries or c is empty. If
// whole is true, an entry may be as long as maxWholeLine.
func (c *chunk) take(dst []Entry, limit int, whole bool) []Entry {
	if c.continued {
		// If only the newline was missing from the published line, that newline is not an empty
		// line of its own.
		c.text = strings.TrimPrefix(c.text, "\n")
		c.continued = false
	}
	longest := maxMessage
	frame := jsonFrame + jsonSize(c.service)
	if c.tag != 0 {
		frame += jsonReplica
	}
	room := max(maxJSONLine-frame, minJSONMessage)
	if whole {
		longest = maxWholeLine
		room = maxWholeLine * longestEscape
	}
	entry := Entry{Time: c.entryTime(), Service: c.service, Replica: c.tag.replica()}
	for c.text != "" && len(dst) < limit {
		// Search for the newline no further than one entry can reach. Otherwise a long line would
		// take quadratic time.
		line, _, _ := strings.Cut(c.text[:min(len(c.text), longest+utf8.UTFMax)], "\n")
		entry.Message = line[:pieceSize(line, longest, room)]
		dst = append(dst, entry)
		c.text = strings.TrimPrefix(c.text[len(entry.Message):], "\n")
	}
	return dst
}

// pieceSize returns how many bytes from the start of line fit in one message. The message may have
// longest bytes, and may take room bytes once it is escaped for JSON.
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
		s = s[size:]
		total += encoded
	}
	return total
}

// measureRune returns the size of the first character of s, as it is and in JSON.
func measureRune(s string) (size, encoded int) {
	r, size := utf8.DecodeRuneInString(s)
	isInvalidByte := r == utf8.RuneError && size == 1
	switch {
	case r == '"', r == '\\', r == '\r', r == '\t':
		return size, 2
	case r < ' ', r == '\u2028', r == '\u2029', isInvalidByte:
		return size, longestEscape
	}
	return size, size
}
