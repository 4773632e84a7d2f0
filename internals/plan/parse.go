package plan

import (
	"reflect"
	"runtime"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/textfile"
)

// The limits on layers. The manual states each.
const (
	MaxLayerSize  = 4 << 20
	MaxLayers     = 10000
	MaxEntries    = 10000 // services, checks or workloads
	MaxLogTargets = 100
	MaxNameLength = 512

	maxExpandedSize = 4 * MaxLayerSize // with every alias written out
	maxMergeDepth   = 32               // of "<<" inside "<<"
	maxErrors       = 100
	// Past maxPositions keys in a layer, an error gives the line of what holds its key.
	maxPositions = 150_000
)

// reservedPrefix begins the labels of layers that the daemon makes itself.
const reservedPrefix = "pebble-"

// Parse reads a layer and validates it alone; file names it in errors. The
// error is of type Errors. If the text is YAML at all, what could be read of
// the layer is returned as well, so that a caller can look for further faults.
func Parse(label, file string, text []byte) (*Layer, error) {
	whole := Position{File: file}
	root, fault := parseYAML(whole, text)
	if fault != nil {
		return nil, Errors{fault}
	}
	layer := &Layer{Label: label, positions: map[place]Position{{}: whole}, misread: make(map[place]bool)}
	d := decoder{
		file: file, positions: layer.positions, misread: layer.misread, budget: maxExpandedSize,
		unreadable: make(map[place]bool),
	}
	if root != nil {
		d.decode(root, reflect.ValueOf(&layer.Document).Elem(), place{})
	}
	if d.budget < 0 {
		return nil, Errors{{whole, "aliases expand to more than the limit of 16 MiB"}}
	}
	if len(text) > 1<<20 {
		runtime.GC() // frees the parser's nodes before the plan is built, which lowers the peak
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

// parseYAML returns the root of the text's one document, or nil if it has none.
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
