// Package phrase has the small steps that go into wording a message.
package phrase

import (
	"errors"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"sync"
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

// goChain matches how Go words a failed connection. Its groups are the peer's
// address, the cause, and the start of a diagnosis.
var goChain = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:[A-Z][a-z]+ "[^"]*": )?(?:dial|read|write) (?:tcp|udp|unix)[46]?(?: (?:\S+->)?(\S+))?: ` +
		`(?:(?:connect|read|write): )?([a-z/]+(?: [a-z]+)*)(; service "|)`)
})

// Plain rewords the connection errors in a message's first line, and calls the
// service that it is about "it". The lines after that are somebody's output.
func Plain(message, service string) string {
	first, _, _ := strings.Cut(message, "\n")
	rest := message[len(first):]
	if strings.Contains(first, "dial ") || strings.Contains(first, " tcp") {
		first = goChain().ReplaceAllStringFunc(first, func(chain string) string {
			parts := goChain().FindStringSubmatch(chain)
			if address, cause, diagnosis := parts[1], parts[2], parts[3]; address != "" && diagnosis == "" {
				return cause + " at " + address
			}
			return parts[2] + parts[3]
		})
	}
	return strings.ReplaceAll(first, "refused; service "+strconv.Quote(service)+" ", "refused; it ") + rest
}
