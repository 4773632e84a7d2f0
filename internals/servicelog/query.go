package servicelog

import (
	"regexp"
	"time"
)

// Query says what a Reader returns.
type Query struct {
	// Services are the names to read. Empty is all, those that start later too.
	Services []string
	// N is how many of the newest entries to begin with; -1 is all.
	N int
	// Follow goes on with each new entry.
	Follow bool
	// Since and Grep, if set, leave out the entries that are older or do not
	// match. N counts the rest.
	Since time.Time
	Grep  *regexp.Regexp
}

// Omits reports whether Since or Grep leaves an entry out. Grep never leaves out the mark of a gap.
func (q Query) Omits(e Entry) bool {
	if e.Time.Before(q.Since) {
		return true
	}
	return q.Grep != nil && e.Message != Truncated && !q.Grep.MatchString(e.Message)
}

// isTooOld reports whether Since leaves out all of a chunk, which then need not be cut into entries.
func (q Query) isTooOld(c chunk) bool { return c.entry("").Time.Before(q.Since) }

// selector returns the test for whether q reads a service.
func (q Query) selector() func(service string) bool {
	named := make(map[string]bool, len(q.Services))
	for _, name := range q.Services {
		named[name] = true
	}
	return func(service string) bool { return len(named) == 0 || named[service] }
}
