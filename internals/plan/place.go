package plan

import (
	"fmt"
	"slices"
	"strings"
)

// This file names the places in a layer, so that an error can say which key it is about and on which line.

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

// child returns the place of a key that is directly inside p.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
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

// parent returns the place that holds p. The zero place, which is the whole layer, is its own parent.
func (p place) parent() place {
	dot := strings.LastIndexByte(p.key, '.')
	switch {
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

// String names the place for an error, as in `"tcp.port" of check "up"`. It says "log target" and not
// "log-targets", because the Juju orchestrator takes an error with the latter to mean that the daemon does
// not support that section.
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

// locate returns the position of a place in the topmost layer that mentions it. If no layer does, it tries
// the enclosing places in turn.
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
