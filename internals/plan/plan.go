package plan

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"weak"

	"gopkg.in/yaml.v3"
)

// Plan is a valid stack of layers and what they amount to. The zero Plan is empty.
//
// A plan derived from another shares each Config and Probe that did not change,
// so comparing two pointers is enough to know that there is nothing to do.
type Plan struct {
	// Environ is handed on to the plans that are derived from this one.
	Environ Environ
	Layers  []*Layer
	Sections
	Configs map[string]*Config // by service
	Probes  map[string]*Probe  // by check
	// Bindings lists, by check, the services that depend on it, in order of name.
	Bindings map[string][]Binding

	writtenChecks map[string]*Check // Checks, with no default filled in and no timeout cut short
	ordered       map[string]bool   // the services that InOrder reports
	// changedConfigs names the configs that are not those of parent, which this was derived from.
	changedConfigs []string
	parent         weak.Pointer[Plan]
}

// ChangedSince names the services whose config is new, different or gone. If p
// was derived from old, it need not compare them all.
func (p *Plan) ChangedSince(old *Plan) iter.Seq[string] {
	if p.parent.Value() == old {
		return slices.Values(p.changedConfigs)
	}
	var changed []string
	for name := range union(old.Configs, p.Configs) {
		if p.Configs[name] != old.Configs[name] {
			changed = append(changed, name)
		}
	}
	return slices.Values(changed)
}

// ErrNoLayer is the cause of Remove's error for an unknown label.
var ErrNoLayer = errors.New("does not exist")

// New merges layers, which are in order, and validates the result.
func New(layers []*Layer) (*Plan, error) {
	return new(Plan).derive(layers, layers)
}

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
	case how.Combine && p.Layers[i].saysTheSameAs(layers[i]), !how.Combine && p.Layers[i].saysTheSameAs(layer):
		return p, nil
	case !how.Combine:
		return nil, fmt.Errorf("layer %q already exists", layer.Label)
	}
	return p.derive(layers, []*Layer{layer})
}

func (l *Layer) saysTheSameAs(other *Layer) bool {
	return reflect.DeepEqual(l.Document, other.Document)
}

// Remove returns the plan without a layer.
func (p *Plan) Remove(label string) (*Plan, error) {
	i := indexOf(p.Layers, label)
	if i < 0 {
		return nil, fmt.Errorf("layer %q %w", label, ErrNoLayer)
	}
	return p.derive(slices.Concat(p.Layers[:i], p.Layers[i+1:]), p.Layers[i:i+1])
}

// Restack returns the plan of other layers. Unlike New, it shares with p what
// is unchanged.
func (p *Plan) Restack(layers []*Layer) (*Plan, error) {
	return p.derive(layers, slices.Concat(p.Layers, layers))
}

// derive makes the plan of layers, which differ from p's only in what the
// touched ones mention.
func (p *Plan) derive(layers, touched []*Layer) (*Plan, error) {
	next := &Plan{Environ: p.Environ, Layers: layers, parent: weak.Make(p)}
	var changed changedEntries
	next.Services, changed.services = mergeSection(p.Services, layers, touched, servicesOf, p.Environ.finish)
	var rewritten []string
	next.writtenChecks, rewritten = mergeSection(p.writtenChecks, layers, touched, func(l *Layer) map[string]*Check { return l.Checks }, unchanged)
	next.Checks, changed.checks = update(p.Checks, rewritten, func(name string) *Check { return next.writtenChecks[name].finished() })
	next.LogTargets, _ = mergeSection(p.LogTargets, layers, touched, func(l *Layer) map[string]*LogTarget { return l.LogTargets }, unchanged)
	next.Workloads, changed.workloads = mergeSection(p.Workloads, layers, touched, func(l *Layer) map[string]*Workload { return l.Workloads }, unchanged)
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
			return nil, Errors{{Message: fmt.Sprintf("the plan would have %d %s, more than the limit of %d", limit.have, limit.what, limit.most)}}
		}
	}
	if err := resolve(next, p, changed); err != nil {
		return nil, err
	}
	return next, nil
}

func servicesOf(l *Layer) map[string]*Service { return l.Services }

// SaysTheSameAs reports whether p has the same sections as the plan that it was derived from.
func (p *Plan) SaysTheSameAs(old *Plan) bool {
	return maps.Equal(p.Services, old.Services) && maps.Equal(p.Checks, old.Checks) && maps.Equal(p.LogTargets, old.LogTargets) &&
		maps.Equal(p.Workloads, old.Workloads) && p.Pairing == old.Pairing
}

// YAML returns the merged sections, as "pebble plan" prints them.
func (p *Plan) YAML() ([]byte, error) { return yaml.Marshal(p.Sections) }

// File returns the name that the layer was parsed under.
func (l *Layer) File() string { return l.positions[place{}].File }
