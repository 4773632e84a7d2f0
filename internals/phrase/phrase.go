// Package phrase has the small steps that go into wording a message.
package phrase

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"
)

// Abridge cuts text after limit bytes, between characters, and marks the cut.
func Abridge(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// Count is a number with its noun, such as "1 identity" or "2 identities".
func Count(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + several
}

// Join lists words as a sentence does: "a, b or c".
func Join(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// WithoutPath drops the operation and the path from a file's error, for a
// message that names the file itself, or must not name a temporary one.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
