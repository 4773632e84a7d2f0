package supervise

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
)

// Preview returns what a replan would do if p were the plan, in order of name. It needs readings of ToRead(p). A file
// on which the replan would fail is an error.
func (c *Core) Preview(p *plan.Plan, readings []Reading) ([]client.PreviewStep, error) {
	x := c.replanInput(p, readings)
	decisions := x.decide()
	ids := sorting.Sorted(maps.Keys(decisions), func(a, b copyID) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.replica, b.replica))
	})
	preview := []client.PreviewStep{}
	// ownSteps is where the steps of the present service begin.
	ownSteps := 0
	for _, id := range ids {
		if err := x.readings[id.name].Err; err != nil {
			return nil, errUnreadable(id.name, err)
		}
		step := x.previewStep(id, decisions[id])
		if step.Action == "" {
			continue
		}
		if len(preview) > 0 && preview[ownSteps].Name != id.name {
			ownSteps = len(preview)
		}
		hasSameAction := func(other client.PreviewStep) bool { return other.Action == step.Action }
		i := slices.IndexFunc(preview[ownSteps:], hasSameAction)
		if i < 0 {
			i = len(preview) - ownSteps
			preview = append(preview, step)
		}
		if x.plannedCount(id.name) > 1 || x.service(id.name).hasSiblings() {
			preview[ownSteps+i].Replicas = append(preview[ownSteps+i].Replicas, id.replica)
		}
	}
	return preview, nil
}

// previewStep describes a decision for one copy. The step has no action if a user would see none.
func (x *replanInput) previewStep(id copyID, d decision) client.PreviewStep {
	s, r := x.copy(id), x.readings[id.name]
	step := client.PreviewStep{Name: id.name, Changed: append([]string{}, d.changed...), Reason: d.cause.String()}
	if d.verb == refuse && s.verbForEdits() != leave {
		d.verb = s.verbForEdits()
		d.order = plan.StopFirst
		step.Changed = s.serving().edited
		step.Reason = cause{kind: filesEdited}.String()
	}
	switch {
	case d.verb == start && !r.Created:
		step.Action = client.PreviewStart
	case d.verb == reload:
		step.Action = client.PreviewReload
	case d.verb == restart && !r.Created:
		step.Action = client.PreviewRestart
		if x.plan.Configs[id.name].Update.Order != plan.StopFirst {
			step.Order = client.UpdateOrder(d.order)
		}
	case d.verb == restart, d.verb == stop, d.cause.kind == becameJob:
		// The restart of a job whose "creates" path exists starts nothing.
		step.Action = client.PreviewStop
	}
	return step
}
