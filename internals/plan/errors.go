package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/sorting"
)

// Position is a place in a layer's text. Line is 0 for the layer as a whole.
type Position struct {
	File string
	Line int
}

// Error is one fault in a layer, or in the plan that it is part of.
type Error struct {
	Position
	Message string
}

func (e *Error) Error() string {
	switch {
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Errors is every fault that was found, in order of position.
type Errors []*Error

func (errs Errors) Error() string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = err.Error()
	}
	return strings.Join(lines, "\n")
}

// full reports whether errs has reached maxErrors, after which further faults are dropped.
func (errs Errors) full() bool { return len(errs) >= maxErrors }

func (errs *Errors) add(at Position, format string, args ...any) {
	if !errs.full() {
		*errs = append(*errs, &Error{at, fmt.Sprintf(format, args...)})
	}
}

// Err returns errs sorted and without duplicates, or nil if there are none.
func (errs Errors) Err() error {
	if len(errs) == 0 {
		return nil
	}
	sorting.Stable(errs, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	return slices.CompactFunc(errs, func(a, b *Error) bool { return *a == *b })
}

// reporter collects faults, and gives each one the file and line at which the faulty key was written.
type reporter struct {
	layers []*Layer
	errs   Errors
	// hasReplicas means that ${replica} is filled in, in the entry that is being resolved or searched.
	hasReplicas bool
}

// fault records an error whose message begins with the name of the place. It records nothing about a value
// that could not be decoded: the decoder has reported that value, and what it stored is not what was written.
func (r *reporter) fault(at place, format string, args ...any) {
	undecodable := func(l *Layer) bool { return l.undecodable[at] }
	if !r.errs.full() && !slices.ContainsFunc(r.layers, undecodable) {
		r.errs.add(locate(r.layers, at), "%s %s", at, fmt.Sprintf(format, args...))
	}
}

// faultIf records err, which completes a sentence about the place, unless it is nil.
func (r *reporter) faultIf(at place, err error) {
	if err != nil {
		r.fault(at, "%v", err)
	}
}

// suggest returns ` (did you mean "X"?)` if word is close to one of the known words, and otherwise "".
func suggest(word string, known []string) string {
	word = strings.ToLower(abridge(word))
	best := ""
	bestDistance := max(2, len(word)/3) + 1
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(word, abridge(candidate))
		if distance < bestDistance && distance < len(word) {
			best = candidate
			bestDistance = distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}

// abridge shortens a user's text, so that it does not swamp the message that quotes it. It has so many callers
// that inlining it would grow the binary by kilobytes.
//
//go:noinline
func abridge(text string) string { return phrase.Abridge(text, 100) }
