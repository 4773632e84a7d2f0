// This file warns of a layer that changes what the outer daemon's plan had. The outer daemon is the daemon that this
// program takes over. It shows its layers only merged, so they become one layer here, below all that are added later.
// If a charm then sends one of its lower layers again, that now overrides its higher ones.

package takeover

import (
	"fmt"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/plan"
)

// warnOfOverrides returns a listener for plans. The first plan that it gets is the outer daemon's. It warns when a
// later one first changes or drops a value of that plan.
func warnOfOverrides(warn func(string)) func(*plan.Plan) {
	var previous *plan.Plan
	// inherited has the values of the outer daemon's plan that no layer has changed yet.
	var inherited map[string]string
	return func(p *plan.Plan) {
		old := previous
		previous = p
		if old == nil {
			inherited = valuesOf(p)
			return
		}
		added := slices.IndexFunc(p.Layers, func(l *plan.Layer) bool {
			return l.Source == plan.SourceAPI && !slices.Contains(old.Layers, l)
		})
		if added < 0 || len(inherited) == 0 {
			return
		}
		var changed plan.Changes
		now := valuesOf(p)
		for path, value := range inherited {
			if current, exists := now[path]; !exists || current != value {
				changed = append(changed, path)
				delete(inherited, path)
			}
		}
		if len(changed) > 0 {
			slices.Sort(changed)
			warn(fmt.Sprintf("layer %q has changed what the plan had before the takeover (%s); "+
				"if a higher layer had set that, add the higher layer again", p.Layers[added].Label, changed))
		}
	}
}

// valuesOf returns each value of a plan under its path, such as "services.web.environment.MODE". A list is one value.
func valuesOf(p *plan.Plan) map[string]string {
	// A plan that is in force can be printed, and what is printed can be parsed.
	text, _ := p.YAML()
	var sections map[string]any
	_ = yaml.Unmarshal(text, &sections)
	values := make(map[string]string)
	addValues(values, "", sections)
	return values
}

func addValues(values map[string]string, prefix string, tree map[string]any) {
	for key, value := range tree {
		if subtree, isTree := value.(map[string]any); isTree {
			addValues(values, prefix+key+".", subtree)
		} else if key != "override" {
			values[prefix+key] = fmt.Sprint(value)
		}
	}
}
