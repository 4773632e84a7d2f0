package plan

import (
	"fmt"
	"slices"
	"strings"
)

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
