package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
)

// This file encodes and parses the lines of the state file. The package comment describes the format.

const (
	formatName    = "pebble-state"
	formatVersion = 1

	// A line is lineStart, eight hex digits, lineMiddle, an array, and "}".
	lineStart  = `{"crc":"`
	lineMiddle = `","records":`
	// arrayAt is the offset in a line at which the array of records begins.
	arrayAt = len(lineStart) + 8 + len(lineMiddle)
)

// id names a record.
type id struct {
	table Table
	key   string
}

// stored is a record as the file has it. With no value it is a deletion.
type stored struct {
	Table Table           `json:"table"`
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value,omitempty"`
}

// header returns the first line. Its size is fixed, so it can be rewritten in place.
func header(length int64) []byte {
	return fmt.Appendf(nil, `{"format":%q,"version":%d,"length":%-12d}`+"\n", formatName, formatVersion, length)
}

// appendRecords appends one line that holds all of recs.
func appendRecords(dst []byte, recs ...Record) ([]byte, error) {
	// Leave room for the start of the line, as its checksum is known only once the records are encoded.
	line := bytes.NewBuffer(append(dst, make([]byte, arrayAt)...))
	encoder := json.NewEncoder(line)
	// Escaping writes "<" as six bytes, so a client's text could take six times its limit.
	encoder.SetEscapeHTML(false)
	line.WriteByte('[')
	for i, rec := range recs {
		if i > 0 {
			line.WriteByte(',')
		}
		if err := encoder.Encode(rec); err != nil {
			return dst, fmt.Errorf("cannot encode %q in table %q: %w", rec.Key, rec.Table, err)
		}
		// Drop the newline that the encoder adds.
		line.Truncate(line.Len() - 1)
	}
	all := append(line.Bytes(), ']')
	// This writes in place, into the room that was left at the start of the line.
	appendChecksum(all[:len(dst)], all[len(dst)+arrayAt:])
	return append(all, "}\n"...), nil
}

// appendChecksum appends the part of a line that comes before array.
func appendChecksum(dst, array []byte) []byte {
	return fmt.Appendf(dst, "%s%08x%s", lineStart, crc32.ChecksumIEEE(array), lineMiddle)
}

// contents is the result of parsing a state file.
type contents struct {
	values map[id]json.RawMessage
	// size is the length of the file without a torn last line, which is one that a crash left unfinished.
	size int64
	// damage describes the first fault that was found, or is empty.
	damage string
	// newer is set if the file has a later format version than this release knows.
	newer error
}

// parse reads all that can be read of a file.
func parse(data []byte) contents {
	c := contents{values: make(map[id]json.RawMessage), size: int64(len(data))}
	first, rest, _ := bytes.Cut(data, []byte{'\n'})
	var head struct {
		Format  string
		Version int
		Length  int64
	}
	// The error is ignored because a later version may change the types of the other fields, and its version
	// must still be recognised.
	_ = json.Unmarshal(first, &head)
	switch {
	case head.Format == formatName && head.Version > formatVersion:
		c.newer = fmt.Errorf("it has format version %d, from a newer release; this one knows version %d",
			head.Version, formatVersion)
		return c
	case !bytes.HasPrefix(data, header(head.Length)):
		c.fault("its header is not valid")
		c.salvage(first)
	case head.Length > c.size:
		c.fault("it has %d bytes, and had at least %d", c.size, head.Length)
	}
	number := 1
	for line := range bytes.Lines(rest) {
		number++
		text, whole := bytes.CutSuffix(line, []byte{'\n'})
		start := c.size - int64(len(line))
		switch {
		case !whole && c.damage == "" && start >= head.Length && couldBeTorn(text):
			c.size = start
		case !whole || !c.apply(text):
			c.fault("line %d is not a valid record", number)
			c.salvage(text)
		}
	}
	return c
}

// fault records damage, unless some has been recorded already.
func (c *contents) fault(format string, args ...any) {
	if c.damage == "" {
		c.damage = fmt.Sprintf(format, args...)
	}
}

// couldBeTorn reports whether a crash could have left text as the last line.
// After a power cut, some file systems show unwritten blocks as zeros.
func couldBeTorn(text []byte) bool {
	text = bytes.TrimRight(text, "\x00")
	return bytes.HasPrefix([]byte(lineStart), text[:min(len(text), len(lineStart))])
}

// apply applies the records of a line to c.values. It returns false, and applies nothing, if the line is
// damaged.
func (c *contents) apply(line []byte) bool {
	if len(line) <= arrayAt || line[len(line)-1] != '}' {
		return false
	}
	array := line[arrayAt : len(line)-1]
	var recs []stored
	if !bytes.Equal(line[:arrayAt], appendChecksum(nil, array)) || json.Unmarshal(array, &recs) != nil {
		return false
	}
	for _, rec := range recs {
		if rec.Value == nil || string(rec.Value) == "null" {
			delete(c.values, id{rec.Table, rec.Key})
		} else {
			c.values[id{rec.Table, rec.Key}] = rec.Value
		}
	}
	return true
}

// salvage applies any valid lines that are inside a damaged one. If the damage hit a newline, two valid lines
// have been joined.
func (c *contents) salvage(text []byte) {
	for part := range bytes.SplitSeq(text, []byte(lineStart)) {
		if end := bytes.LastIndex(part, []byte("]}")); end >= 0 {
			c.apply(slices.Concat([]byte(lineStart), part[:end+2]))
		}
	}
}
