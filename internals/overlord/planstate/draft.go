package planstate

import (
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// This file works out the plan that an update would make, without adopting or saving it.

// draft is a new plan that has not been adopted yet, with its sources and the notes to log when it is.
type draft struct {
	plan *plan.Plan
	sources
	// forgotten has the labels of saved layers that could not be restored, and that are to leave the store.
	forgotten []string
	notes     []string
}

// draft applies an update to the current plan, and returns the result without adopting it.
func (m *Manager) draft(u Update) (d draft, err error) {
	d = draft{plan: m.Plan(), sources: m.sources}
	if u.Revert {
		d, err = m.revert()
		if err != nil {
			return draft{}, err
		}
	}
	if u.Reread {
		d, err = m.reread(d.plan, d.files, d.added)
		if err != nil {
			return draft{}, err
		}
	}
	if u.Remove != "" {
		if err := m.remove(&d, u.Remove); err != nil {
			return draft{}, err
		}
	}
	if u.Add != nil {
		if err := m.add(&d, u.Add, u.Placement); err != nil {
			return draft{}, err
		}
	}
	if err := m.checkWorkloads(d.plan); err != nil {
		return draft{}, err
	}
	return d, nil
}

// checkWorkloads refuses a plan whose workloads differ from those of the current plan.
func (m *Manager) checkWorkloads(next *plan.Plan) error {
	same := func(a, b *plan.Workload) bool { return reflect.DeepEqual(a, b) }
	if !maps.EqualFunc(next.Workloads, m.Plan().Workloads, same) {
		return errors.New("workloads cannot change while the daemon runs")
	}
	return nil
}

// remove takes a layer out of the draft's plan and sources.
func (m *Manager) remove(d *draft, label string) error {
	next, err := d.plan.Remove(label)
	// A saved layer that could not be restored is not in the plan, but it can still be removed from the store.
	onlyInStore := m.unrestored[label] && errors.Is(err, plan.ErrNoLayer)
	switch {
	case err == nil:
		d.plan = next
	case !onlyInStore:
		return err
	}
	d.sources = d.without(label)
	if m.unrestored[label] {
		d.forgotten = append(d.forgotten, label)
	}
	return nil
}

// add adds a layer to the draft's plan, and records it among the draft's additions.
func (m *Manager) add(d *draft, layer *plan.Layer, how plan.Placement) error {
	next, err := d.plan.Add(layer, how)
	if err != nil {
		return err
	}
	if next == d.plan {
		// The plan already has all that the layer says.
		return nil
	}
	d.plan = next
	d.notes = append(d.notes, layer.Remarks()...)
	d.added = slices.Clone(d.added)
	if i := slices.IndexFunc(d.added, func(a addition) bool { return a.layer.Label == layer.Label }); i >= 0 {
		d.added[i].layer = d.added[i].layer.Combine(layer)
	} else {
		m.serial++
		d.added = append(d.added, addition{m.serial, layer})
	}
	return nil
}

// reread reads the layer files, and stacks the added layers on them. inUse has the layers that the files gave when
// they were last read. It is nil while the daemon starts.
func (m *Manager) reread(old *plan.Plan, inUse []*plan.Layer, added []addition) (draft, error) {
	r := readFiles(m.opts.Files)
	if len(m.opts.Files) == 0 {
		r = readDirectory(filepath.Join(m.opts.Dir, dirName))
	}
	// The scan may try several sets of files, as it leaves out faulty ".yml" layers. It settles on the last set
	// that made a valid plan.
	var accepted sources
	p, err := r.build(func(files []*plan.Layer) (*plan.Plan, error) {
		tried := sources{files, added}
		p, err := m.stack(old, tried)
		if err == nil {
			accepted = tried
		}
		return p, err
	})
	if err == nil {
		err = r.checkNoneIsLost(inUse, accepted.files)
	}
	return draft{plan: p, sources: accepted, notes: r.logLines()}, err
}

// stack derives a plan from old. It has the files' layers, then the layer for --args, then the added layers.
func (m *Manager) stack(old *plan.Plan, from sources) (*plan.Plan, error) {
	layers := from.files
	if len(m.opts.Args) > 0 {
		args, err := plan.ArgsLayer(layers, m.opts.Args)
		if err != nil {
			return nil, err
		}
		layers = plan.Stack(layers, args)
	}
	for _, a := range from.added {
		layers = plan.Stack(layers, a.layer)
	}
	return old.Restack(layers)
}
