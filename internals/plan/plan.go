package plan

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// Plan is a valid stack of layers, together with the result of merging and resolving them. A layer is a
// YAML document that declares services, checks and log targets. Resolving fills in the defaults and expands
// the variables of the merged entries. The zero Plan is empty. Nobody may modify a plan's maps.
//
// Every plan is merged and resolved afresh from all of its layers. But an entry that comes out the same as in
// the previous plan keeps the pointer that it had there, so comparing two pointers shows whether the entry
// changed.
type Plan struct {
	// Environ is the daemon's environment. It is handed on to the plans that are derived from this one.
	Environ Environ
	// Layers is in order from the lowest to the highest. A higher layer overrides a lower one.
	Layers []*Layer

	// These are the sections of the layers, merged.
	Services   map[string]*Service
	Checks     map[string]*Check
	LogTargets map[string]*LogTarget
	Workloads  map[string]*Workload
	Pairing    Pairing

	// Configs holds the resolved form of each service, by the service's name.
	Configs map[string]*Config
	// CheckConfigs holds the resolved form of each check, by the check's name.
	CheckConfigs map[string]*CheckConfig
	// Bindings lists, for each check, the services that name the check in "on-check-failure" or
	// "ready". Each list is sorted by service name.
	Bindings map[string][]Binding

	// ordered is the set of services that have "after", "before" or "requires", or are named in one
	// of those keys.
	ordered map[string]bool
	// pins has the services that are rolled back to other ports, in the order in which that happened.
	pins []Pin
}

// ChangedSince names the services whose config is new, different or gone, in order of name.
func (p *Plan) ChangedSince(old *Plan) []string { return changedNames(p.Configs, old.Configs) }

// changedNames returns the sorted names of the entries that are new, gone, or at another address than in old.
func changedNames[T any](entries, old map[string]*T) (names []string) {
	for name, entry := range entries {
		if old[name] != entry {
			names = append(names, name)
		}
	}
	for name := range old {
		if entries[name] == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// reuseUnchanged replaces each entry that equals the old entry of the same name with that old entry, so that
// an unchanged entry keeps its pointer from one plan to the next.
func reuseUnchanged[T any](entries, old map[string]*T) {
	for name, entry := range entries {
		if earlier := old[name]; earlier != entry && reflect.DeepEqual(earlier, entry) {
			entries[name] = earlier
		}
	}
}

// ErrNoLayer is the cause of Remove's error for an unknown label.
var ErrNoLayer = errors.New("does not exist")

// Placement says how Add treats a layer's label.
type Placement struct {
	// Combine merges the new layer into an existing layer that has the same label.
	Combine bool
	// Inner allows a layer labelled "DIR/NAME" to be inserted after the other layers of DIR, even if that
	// puts it beneath layers that already exist.
	Inner bool
}

// Add returns the plan with a layer added. It returns p itself if the layer would change nothing in the
// existing layer that has the same label, so repeating a request is harmless.
func (p *Plan) Add(layer *Layer, how Placement) (*Plan, error) {
	layers, i := insert(p.Layers, layer)
	isNew := len(layers) > len(p.Layers)
	if isNew {
		if i < len(p.Layers) && !how.Inner {
			return nil, fmt.Errorf(`layer %q belongs beneath layer %q, which needs the "inner" option`,
				layer.Label, p.Layers[i].Label)
		}
		return p.Restack(layers)
	}
	wanted := layer.Document
	if how.Combine {
		wanted = layers[i].Document
	}
	if reflect.DeepEqual(p.Layers[i].Document, wanted) {
		return p, nil
	}
	if !how.Combine {
		return nil, fmt.Errorf("layer %q already exists", layer.Label)
	}
	return p.Restack(layers)
}

// Remove returns the plan without a layer.
func (p *Plan) Remove(label string) (*Plan, error) {
	i := indexOf(p.Layers, label)
	if i < 0 {
		return nil, fmt.Errorf("layer %q %w", label, ErrNoLayer)
	}
	return p.Restack(slices.Concat(p.Layers[:i], p.Layers[i+1:]))
}

// Restack merges and resolves the given layers, lowest first, into a new plan. The new plan has p's Environ,
// and shares with p the entries that come out unchanged.
func (p *Plan) Restack(layers []*Layer) (*Plan, error) {
	next := &Plan{
		Environ:    p.Environ,
		Layers:     layers,
		pins:       p.pins,
		Services:   mergeSection(layers, servicesOf),
		Checks:     mergeSection(layers, checksOf),
		LogTargets: mergeSection(layers, logTargetsOf),
		Workloads:  mergeSection(layers, workloadsOf),
	}
	for name, service := range next.Services {
		next.Services[name] = p.Environ.fillPorts(service)
	}
	reuseUnchanged(next.Services, p.Services)
	reuseUnchanged(next.Checks, p.Checks)
	reuseUnchanged(next.LogTargets, p.LogTargets)
	reuseUnchanged(next.Workloads, p.Workloads)
	for _, layer := range layers {
		next.Pairing.Mode = cmp.Or(layer.Pairing.Mode, next.Pairing.Mode)
	}
	for _, limit := range []struct {
		what       string
		have, most int
	}{
		{"layers", len(layers), MaxLayers},
		{"services", len(next.Services), MaxEntries},
		{"checks", len(next.Checks), MaxEntries},
		{"workloads", len(next.Workloads), MaxEntries},
		{"log targets", len(next.LogTargets), MaxLogTargets},
	} {
		if limit.have > limit.most {
			message := fmt.Sprintf("the plan would have %d %s, more than the limit of %d",
				limit.have, limit.what, limit.most)
			return nil, Errors{{Message: message}}
		}
	}
	if err := resolve(next, p); err != nil {
		return nil, err
	}
	if lasting := next.lastingPins(); len(lasting) < len(p.pins) {
		unpinned := *p
		unpinned.pins = lasting
		return unpinned.Restack(layers)
	}
	return next, nil
}

func servicesOf(l *Layer) map[string]*Service     { return l.Services }
func checksOf(l *Layer) map[string]*Check         { return l.Checks }
func logTargetsOf(l *Layer) map[string]*LogTarget { return l.LogTargets }
func workloadsOf(l *Layer) map[string]*Workload   { return l.Workloads }

// HasSameYAML reports whether p and old print the same YAML. It compares pointers, so p must have been
// derived from old.
func (p *Plan) HasSameYAML(old *Plan) bool {
	checks := slices.DeleteFunc(changedNames(p.Checks, old.Checks), func(name string) bool {
		return reflect.DeepEqual(p.Checks[name].withShownDefaults(), old.Checks[name].withShownDefaults())
	})
	changed := slices.Concat(checks, changedNames(p.Services, old.Services),
		changedNames(p.LogTargets, old.LogTargets), changedNames(p.Workloads, old.Workloads))
	return len(changed) == 0 && p.Pairing == old.Pairing
}

// YAML returns the merged sections, as "pebble plan" prints them.
func (p *Plan) YAML() ([]byte, error) {
	checks := make(map[string]*Check)
	for name, check := range p.Checks {
		checks[name] = check.withShownDefaults()
	}
	return yaml.Marshal(Sections{p.Services, checks, p.LogTargets, p.Workloads, p.Pairing})
}

// Stack returns a copy of layers with one more layer in its place, and does not validate the result. It
// serves to rebuild a stack that is valid only once all of its layers are there.
func Stack(layers []*Layer, layer *Layer) []*Layer {
	layers, _ = insert(layers, layer)
	return layers
}

// insert returns a copy of layers that has layer at index i. If a layer with the same label exists already,
// the two are combined.
func insert(layers []*Layer, layer *Layer) (stacked []*Layer, i int) {
	i = indexOf(layers, layer.Label)
	if i >= 0 {
		return slices.Concat(layers[:i], []*Layer{layers[i].Combine(layer)}, layers[i+1:]), i
	}
	placed := *layer
	i, placed.Order = placeFor(layers, layer.Label)
	return slices.Concat(layers[:i], []*Layer{&placed}, layers[i:]), i
}

// OrderStep is the distance between the Order values of top-level layers. The layers of a sub-directory take
// the values in between.
const OrderStep = 1000

// placeFor returns the index and the Order for a layer with a new label. A label "DIR/NAME" goes after the
// last layer of DIR, if there is one. Any other label goes on top.
func placeFor(layers []*Layer, label string) (index, order int) {
	dir, _, inDir := strings.Cut(label, "/")
	for i, layer := range slices.Backward(layers) {
		if layer.Label == dir || strings.HasPrefix(layer.Label, dir+"/") {
			return i + 1, layer.Order + 1
		}
	}
	if len(layers) == 0 {
		return 0, OrderStep
	}
	order = (layers[len(layers)-1].Order/OrderStep + 1) * OrderStep
	if inDir {
		order++
	}
	return len(layers), order
}

func indexOf(layers []*Layer, label string) int {
	return slices.IndexFunc(layers, func(layer *Layer) bool { return layer.Label == label })
}
