package plan

import (
	"reflect"
	"runtime"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/textfile"
)

// The limits on layers. The manual states each of them, so update it if one changes.
const (
	MaxLayerSize = 4 << 20
	MaxLayers    = 10000
	// MaxEntries applies to services, to checks and to workloads, each counted separately.
	MaxEntries    = 10000
	MaxLogTargets = 100
	MaxNameLength = 512

	// maxExpandedSize bounds a layer with every alias written out, and what a service's variables expand to.
	maxExpandedSize = 4 * MaxLayerSize
	// maxMergeDepth bounds how deeply YAML's merge key "<<" may be nested.
	maxMergeDepth = 32
	// maxErrors bounds how many faults or warnings are reported at once.
	maxErrors = 100
	// maxPositions bounds how many keys of a layer have their line recorded. An error about a later key gives
	// the line of the nearest enclosing key that was recorded.
	maxPositions = 150_000
)

// reservedPrefix begins the labels of layers that the daemon makes itself.
const reservedPrefix = "pebble-"

// Parse reads a layer, and validates what can be judged without the other layers. file is the name that
// errors give for the text. The error is of type Errors. If the text is valid YAML, what could be read of the
// layer is returned even with an error, so that a caller can look for further faults.
func Parse(label, file string, text []byte) (*Layer, error) {
	whole := Position{File: file}
	root, fault := parseYAML(whole, text)
	if fault != nil {
		return nil, Errors{fault}
	}
	layer := &Layer{Label: label, positions: map[place]Position{{}: whole}, undecodable: make(map[place]bool)}
	d := decoder{
		file: file, positions: layer.positions, undecodable: layer.undecodable, budget: maxExpandedSize,
		unreadable: make(map[place]bool),
	}
	if root != nil {
		d.decode(root, reflect.ValueOf(&layer.Document).Elem(), place{})
	}
	if d.budget < 0 {
		return nil, Errors{{whole, "aliases expand to more than the limit of 16 MiB"}}
	}
	if len(text) > 1<<20 {
		// Freeing the YAML nodes of a large layer before the plan is built lowers the peak of memory.
		runtime.GC()
	}
	r := reporter{layers: []*Layer{layer}, errs: d.errs}
	switch {
	case label == "":
		r.errs.add(whole, "the label must not be empty")
	case len(label) > MaxNameLength:
		r.errs.add(whole, "the label is longer than the limit of %d bytes", MaxNameLength)
	case strings.HasPrefix(label, reservedPrefix):
		r.errs.add(whole, "labels that begin with %q are reserved", reservedPrefix)
	}
	r.validateLayer(layer, d.unreadable)
	return layer, r.errs.Err()
}

// parseYAML returns the root node of the text's one document, or nil if the text has none. whole is the
// position of errors that belong to no line.
func parseYAML(whole Position, text []byte) (*yaml.Node, *Error) {
	if len(text) > MaxLayerSize {
		return nil, &Error{whole, "the layer is " + (&textfile.TooLargeError{Limit: MaxLayerSize}).Error()}
	}
	text, err := textfile.Decode(text)
	if err != nil {
		return nil, &Error{whole, err.Error()}
	}
	root, fault := textfile.ParseYAML(text)
	if fault != nil {
		return nil, &Error{Position{whole.File, fault.Line}, fault.Cause}
	}
	return root, nil
}

// File returns the name that the layer was parsed under.
func (l *Layer) File() string { return l.positions[place{}].File }
