package plan

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// Plan is a valid stack of layers and what they amount to. The zero Plan is empty.
//
// A plan derived from another shares each Config and CheckConfig that did not change,
// so comparing two pointers is enough to know that there is nothing to do.
type Plan struct {
	// Environ is handed on to the plans that are derived from this one.
	Environ Environ
	Layers  []*Layer

	// The layers' sections, merged.
	Services   Map[Service]
	Checks     Map[Check]
	LogTargets Map[LogTarget]
	Workloads  Map[Workload]
	Pairing    Pairing

	Configs      Map[Config]      // by service
	CheckConfigs Map[CheckConfig] // by check
	// Bindings lists, by check, the services that depend on it, in order of name.
	Bindings map[string][]Binding

	ordered map[string]bool // the services that InOrder reports
}

// ChangedSince names the services whose config is new, different or gone.
func (p *Plan) ChangedSince(old *Plan) iter.Seq[string] {
	return slices.Values(p.Configs.ChangedSince(old.Configs))
}

// ErrNoLayer is the cause of Remove's error for an unknown label.
var ErrNoLayer = errors.New("does not exist")

// Placement says how Add treats a layer's label.
type Placement struct {
	// Combine merges the layer into one that already has its label.
	Combine bool
	// Inner lets a label "DIR/NAME" go beneath layers that follow DIR.
	Inner bool
}

// Add returns the plan with a layer added. It returns p itself if p already
// has what the layer says under that label.
func (p *Plan) Add(layer *Layer, how Placement) (*Plan, error) {
	layers, i := insert(p.Layers, layer)
	switch isNew := len(layers) > len(p.Layers); {
	case isNew && i < len(p.Layers) && !how.Inner:
		return nil, fmt.Errorf(`layer %q belongs beneath layer %q, which needs the "inner" option`, layer.Label, p.Layers[i].Label)
	case isNew:
		layer = layers[i]
	case how.Combine && reflect.DeepEqual(p.Layers[i].Document, layers[i].Document),
		!how.Combine && reflect.DeepEqual(p.Layers[i].Document, layer.Document):
		return p, nil
	case !how.Combine:
		return nil, fmt.Errorf("layer %q already exists", layer.Label)
	}
	return p.derive(layers, []*Layer{layer})
}

// Remove returns the plan without a layer.
func (p *Plan) Remove(label string) (*Plan, error) {
	i := indexOf(p.Layers, label)
	if i < 0 {
		return nil, fmt.Errorf("layer %q %w", label, ErrNoLayer)
	}
	return p.derive(slices.Concat(p.Layers[:i], p.Layers[i+1:]), p.Layers[i:i+1])
}

// Restack returns the plan of other layers, which are in order. It shares with p what is unchanged.
func (p *Plan) Restack(layers []*Layer) (*Plan, error) {
	return p.derive(layers, slices.Concat(p.Layers, layers))
}

// derive makes the plan of layers, which differ from p's only in what the
// touched ones mention.
func (p *Plan) derive(layers, touched []*Layer) (*Plan, error) {
	merged := mergeSection(p.Services, layers, touched, servicesOf)
	for name, service := range merged {
		merged[name] = p.Environ.fillPorts(service)
	}
	next := &Plan{
		Environ:    p.Environ,
		Layers:     layers,
		Services:   p.Services.With(merged),
		Checks:     p.Checks.With(mergeSection(p.Checks, layers, touched, checksOf)),
		LogTargets: p.LogTargets.With(mergeSection(p.LogTargets, layers, touched, logTargetsOf)),
		Workloads:  p.Workloads.With(mergeSection(p.Workloads, layers, touched, workloadsOf)),
	}
	for _, layer := range layers {
		next.Pairing.Mode = cmp.Or(layer.Pairing.Mode, next.Pairing.Mode)
	}
	for _, limit := range []struct {
		what       string
		have, most int
	}{
		{"layers", len(layers), MaxLayers},
		{"services", next.Services.Len(), MaxEntries},
		{"checks", next.Checks.Len(), MaxEntries},
		{"workloads", next.Workloads.Len(), MaxEntries},
		{"log targets", next.LogTargets.Len(), MaxLogTargets},
	} {
		if limit.have > limit.most {
			return nil, Errors{{Message: fmt.Sprintf("the plan would have %d %s, more than the limit of %d", limit.have, limit.what, limit.most)}}
		}
	}
	if err := resolve(next, p); err != nil {
		return nil, err
	}
	return next, nil
}

func servicesOf(l *Layer) map[string]*Service     { return l.Services }
func checksOf(l *Layer) map[string]*Check         { return l.Checks }
func logTargetsOf(l *Layer) map[string]*LogTarget { return l.LogTargets }
func workloadsOf(l *Layer) map[string]*Workload   { return l.Workloads }

// SaysTheSameAs reports whether p prints the same as the plan that it was derived from.
func (p *Plan) SaysTheSameAs(old *Plan) bool {
	checks := slices.DeleteFunc(p.Checks.ChangedSince(old.Checks), func(name string) bool {
		return reflect.DeepEqual(p.Checks.Get(name).shown(), old.Checks.Get(name).shown())
	})
	changed := slices.Concat(checks, p.Services.ChangedSince(old.Services),
		p.LogTargets.ChangedSince(old.LogTargets), p.Workloads.ChangedSince(old.Workloads))
	return len(changed) == 0 && p.Pairing == old.Pairing
}

// YAML returns the merged sections, as "pebble plan" prints them.
func (p *Plan) YAML() ([]byte, error) {
	checks := make(map[string]*Check)
	for name, check := range p.Checks.All() {
		checks[name] = check.shown()
	}
	return yaml.Marshal(Sections{maps.Collect(p.Services.All()), checks, maps.Collect(p.LogTargets.All()), maps.Collect(p.Workloads.All()), p.Pairing})
}

// Stack returns layers with one more in its place, without judging the result.
// It serves to rebuild a stack that is only valid whole.
func Stack(layers []*Layer, layer *Layer) []*Layer {
	layers, _ = insert(layers, layer)
	return layers
}

// insert returns a copy of layers that has layer at index i. One that already
// has its label is combined with it.
func insert(layers []*Layer, layer *Layer) (stacked []*Layer, i int) {
	if i = indexOf(layers, layer.Label); i >= 0 {
		return slices.Concat(layers[:i], []*Layer{layers[i].Combine(layer)}, layers[i+1:]), i
	}
	placed := *layer
	i, placed.Order = placeFor(layers, layer.Label)
	return slices.Concat(layers[:i], []*Layer{&placed}, layers[i:]), i
}

// OrderStep is the distance between the orders of top-level layers; those of a
// sub-directory fall in between.
const OrderStep = 1000

// placeFor puts a new label after the last one from its directory, or else on top.
func placeFor(layers []*Layer, label string) (index, order int) {
	dir, _, inDir := strings.Cut(label, "/")
	for i, layer := range slices.Backward(layers) {
		if rest, ok := strings.CutPrefix(layer.Label, dir); ok && (rest == "" || rest[0] == '/') {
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
