package servicelog

import (
	"regexp"
	"time"
)

// Query says what a Reader returns.
type Query struct {
	// Services names the services to read. If it is empty, all services are read, including those
	// that start later.
	Services []string
	// N is how many of the newest past entries to return. -1 means all of them.
	N int
	// Follow asks for each new entry too, after the past entries.
	Follow bool
	// Since and Grep, if set, leave out the entries that are older or that do not match. N counts
	// only the entries that remain.
	Since time.Time
	Grep  *regexp.Regexp
}

// Omits reports whether Since or Grep leaves an entry out. Grep never leaves out a Truncated entry,
// because the lost lines might have matched.
func (q Query) Omits(e Entry) bool {
	if e.Time.Before(q.Since) {
		return true
	}
	return q.Grep != nil && e.Message != Truncated && !q.Grep.MatchString(e.Message)
}

// waitsForLineEnds reports whether q gets a line only once the line has ended. A follower with a
// pattern must wait, because a pattern that matches a whole line may match none of its parts.
func (q Query) waitsForLineEnds() bool { return q.Follow && q.Grep != nil }

// isTooOld reports whether Since leaves out all of a chunk (a piece of output that arrived
// together), which then need not be cut into entries.
func (q Query) isTooOld(c chunk) bool { return c.entryTime().Before(q.Since) }

// selector returns a function that reports whether q reads a service.
func (q Query) selector() func(service string) bool {
	named := make(map[string]bool, len(q.Services))
	for _, name := range q.Services {
		named[name] = true
	}
	return func(service string) bool { return len(named) == 0 || named[service] }
}
