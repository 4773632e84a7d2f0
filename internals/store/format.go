package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
)

const (
	formatName    = "pebble-state"
	formatVersion = 1

	// A line is lineStart, eight hex digits, lineMiddle, an array, and "}".
	lineStart  = `{"crc":"`
	lineMiddle = `","records":`
	arrayAt    = len(lineStart) + 8 + len(lineMiddle)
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
	line := bytes.NewBuffer(append(dst, make([]byte, arrayAt)...))
	encoder := json.NewEncoder(line)
	encoder.SetEscapeHTML(false) // or a client's text could take six times its limit
	line.WriteByte('[')
	for i, rec := range recs {
		if i > 0 {
			line.WriteByte(',')
		}
		if err := encoder.Encode(rec); err != nil {
			return dst, fmt.Errorf("cannot encode %q in table %q: %w", rec.Key, rec.Table, err)
		}
		line.Truncate(line.Len() - 1) // the encoder's newline
	}
	all := append(line.Bytes(), ']')
	appendChecksum(all[:len(dst)], all[len(dst)+arrayAt:]) // into the room left for it
	return append(all, "}\n"...), nil
}

// appendChecksum appends the part of a line that comes before array.
func appendChecksum(dst, array []byte) []byte {
	return fmt.Appendf(dst, "%s%08x%s", lineStart, crc32.ChecksumIEEE(array), lineMiddle)
}

// contents is what a reader makes of a file.
type contents struct {
	values map[id]json.RawMessage
	size   int64  // without a torn last line
	damage string // the first fault found, or ""
	newer  error  // set if its format is one that we do not know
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
	_ = json.Unmarshal(first, &head) // a later version may change the other fields
	switch {
	case head.Format == formatName && head.Version > formatVersion:
		c.newer = fmt.Errorf("it has format version %d, from a newer release; this one knows version %d", head.Version, formatVersion)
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

// apply takes in the records of a line, if it is sound.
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

// salvage looks for sound lines inside a bad one: the damage may have hit a newline.
func (c *contents) salvage(text []byte) {
	for part := range bytes.SplitSeq(text, []byte(lineStart)) {
		if end := bytes.LastIndex(part, []byte("]}")); end >= 0 {
			c.apply(slices.Concat([]byte(lineStart), part[:end+2]))
		}
	}
}
