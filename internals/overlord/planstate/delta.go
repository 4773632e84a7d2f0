package planstate

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// This file has the sources from which the plan's layers are stacked, and the difference between two sets of
// sources.

// sources is what the plan's layers are stacked from. Its slices are shared, so they must not be modified.
type sources struct {
	// files has the layers of the directory as they were last read, lowest first, less those that have been
	// removed since.
	files []*plan.Layer
	// added has the API's additions, oldest first.
	added []addition
}

// addition is what the API has added under one label. If a file has that label too, the addition is only the
// part that was combined into it, so that the file can be read again beneath the addition.
type addition struct {
	serial int
	layer  *plan.Layer
}

// layerKey names a file's layer or an addition. One label can have both.
type layerKey struct {
	source plan.Source
	label  string
}

// version is what a layerKey held at some time. The zero version means that there was no such layer.
type version struct {
	layer *plan.Layer
	// serial is the serial of an addition, and is zero for a file's layer.
	serial int
	// unreadable is set, in place of layer, for a saved version that this daemon could not read.
	unreadable *unreadableVersion
}

// unreadableVersion keeps the record of a version beside the error, because the record may have to be saved
// again as part of another step.
type unreadableVersion struct {
	record json.RawMessage
	cause  error
}

// equals compares contents, because a reread parses every file anew even if it has not changed.
func (v version) equals(other version) bool {
	if v == other {
		return true
	}
	if v.layer == nil || other.layer == nil {
		return false
	}
	samePlace := v.serial == other.serial && v.layer.Order == other.layer.Order
	return samePlace && reflect.DeepEqual(v.layer.Document, other.layer.Document)
}

// delta gives some layers another version, and leaves the rest alone.
type delta map[layerKey]version

// versions returns the present version of every layer.
func (s sources) versions() map[layerKey]version {
	all := make(map[layerKey]version, len(s.files)+len(s.added))
	for _, layer := range s.files {
		all[layerKey{plan.SourceFile, layer.Label}] = version{layer: layer}
	}
	for _, a := range s.added {
		all[layerKey{plan.SourceAPI, a.layer.Label}] = version{layer: a.layer, serial: a.serial}
	}
	return all
}

// compare returns the delta that turns before into after, and the delta that turns it back.
func compare(before, after sources) (forward, undo delta) {
	// Most updates touch only the newest additions, so the older ones are passed over without building maps.
	for len(before.added) > 0 && len(after.added) > 0 && before.added[0] == after.added[0] {
		before.added, after.added = before.added[1:], after.added[1:]
	}
	forward, undo = make(delta), make(delta)
	remaining := before.versions()
	for key, next := range after.versions() {
		if previous := remaining[key]; !previous.equals(next) {
			forward[key] = next
			undo[key] = previous
		}
		delete(remaining, key)
	}
	for key, previous := range remaining {
		forward[key] = version{}
		undo[key] = previous
	}
	return forward, undo
}

// then returns the one delta that has the effect of d followed by next.
func (d delta) then(next delta) delta {
	both := make(delta, len(d)+len(next))
	maps.Copy(both, d)
	maps.Copy(both, next)
	return both
}

// with returns the sources after a delta, which must have no unreadable version.
func (s sources) with(d delta) sources {
	all := s.versions()
	maps.Copy(all, d)
	var next sources
	for key, v := range all {
		switch {
		case v.layer == nil:
			// The delta removes this layer.
		case key.source == plan.SourceFile:
			next.files = append(next.files, v.layer)
		default:
			next.added = append(next.added, addition{v.serial, v.layer})
		}
	}
	// Two files can have one order if the directory was renumbered while no daemon ran.
	slices.SortFunc(next.files, func(a, b *plan.Layer) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Label, b.Label))
	})
	sorting.Sort(next.added, func(a, b addition) int { return cmp.Compare(a.serial, b.serial) })
	return next
}

// without returns the sources less the file's layer and the addition that have a label.
func (s sources) without(label string) sources {
	return sources{
		files: slices.DeleteFunc(slices.Clone(s.files), func(l *plan.Layer) bool { return l.Label == label }),
		added: slices.DeleteFunc(slices.Clone(s.added), func(a addition) bool { return a.layer.Label == label }),
	}
}
