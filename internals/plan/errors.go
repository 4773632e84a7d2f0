package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/pebble/pebble/internals/phrase"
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

// full reports whether further faults are dropped.
func (errs Errors) full() bool { return len(errs) >= maxErrors }

func (errs *Errors) add(at Position, format string, args ...any) {
	if !errs.full() {
		*errs = append(*errs, &Error{at, fmt.Sprintf(format, args...)})
	}
}

// Err returns errs sorted, or nil if there are none.
func (errs Errors) Err() error {
	if len(errs) == 0 {
		return nil
	}
	slices.SortStableFunc(errs, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	return slices.CompactFunc(errs, func(a, b *Error) bool { return *a == *b })
}

// reporter collects faults, each at the line that its place came from.
type reporter struct {
	layers []*Layer
	errs   Errors
}

// fault records an error whose message begins with the name of the place. A
// value that could not be decoded has had its error, and is not what was written.
func (r *reporter) fault(at place, format string, args ...any) {
	misread := func(l *Layer) bool { return l.misread[at] }
	if !r.errs.full() && !slices.ContainsFunc(r.layers, misread) {
		r.errs.add(locate(r.layers, at), "%s %s", at, fmt.Sprintf(format, args...))
	}
}

// faultIf records err, which completes a sentence about the place, unless it is nil.
func (r *reporter) faultIf(at place, err error) {
	if err != nil {
		r.fault(at, "%v", err)
	}
}

// suggest returns ` (did you mean "X"?)` for a near miss, and otherwise "".
func suggest(word string, known []string) string {
	word = strings.ToLower(abridge(word))
	best, bestDistance := "", max(2, len(word)/3)+1
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(word, abridge(candidate)); distance < bestDistance && distance < len(word) {
			best, bestDistance = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", best)
}

// abridge keeps a user's text from swamping the message that quotes it.
func abridge(text string) string { return phrase.Abridge(text, 100) }

// section is a top-level key that holds named entries.
type section string

const (
	services   section = "services"
	checks     section = "checks"
	logTargets section = "log-targets"
	workloads  section = "workloads"
	pairing    section = "pairing"
)

// place names a section, an entry in it, or a key of that entry. Keys further
// down are joined by dots, as in "tcp.port".
type place struct {
	section   section
	name, key string
}

func (p place) child(key string) place {
	switch {
	case p.section == "":
		p.section = section(key)
	case p.name == "" && p.section != pairing:
		p.name = key
	case p.key == "":
		p.key = key
	default:
		p.key += "." + key
	}
	return p
}

func (p place) parent() place {
	switch dot := strings.LastIndexByte(p.key, '.'); {
	case dot >= 0:
		p.key = p.key[:dot]
	case p.key != "":
		p.key = ""
	case p.name != "":
		p.name = ""
	default:
		p.section = ""
	}
	return p
}

// String names the place for an error. It says "log target", since Juju takes
// an error that holds "log-targets" to mean that we have no such section.
func (p place) String() string {
	var subject string
	switch {
	case p.section == "":
		return "the layer"
	case p.name == "":
		subject = fmt.Sprintf("%q", p.section)
	default:
		noun := strings.ReplaceAll(strings.TrimSuffix(string(p.section), "s"), "-", " ")
		subject = fmt.Sprintf("%s %q", noun, abridge(p.name))
	}
	if p.key != "" {
		return fmt.Sprintf("%q of %s", abridge(p.key), subject)
	}
	return subject
}

// locate finds the topmost layer that mentions a place, or else what holds it.
func locate(layers []*Layer, at place) Position {
	for ; ; at = at.parent() {
		for _, layer := range slices.Backward(layers) {
			if position, ok := layer.positions[at]; ok {
				return position
			}
		}
		if at == (place{}) {
			return Position{}
		}
	}
}
