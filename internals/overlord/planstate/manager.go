// Package planstate holds the current plan. It reads the layers directory, and
// applies each update whole or not at all.
package planstate

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
)

const dirName = "layers"

// maxReverts is how many changes to the plan can be undone.
const maxReverts = 10

// Options configure a Manager.
type Options struct {
	// Dir is $PEBBLE.
	Dir string
	// Args replaces the default arguments of some services, as "pebble run --args" asks.
	Args []plan.ServiceArgs
	Log  *logger.Logger
	// Store saves the layers that are added through the API, for the next daemon. If it is nil, they are not
	// saved.
	Store *store.Store
}

// Manager owns the plan. Readers never wait for an update.
type Manager struct {
	opts    Options
	current atomic.Pointer[plan.Plan]
	// leftOut has the sorted keys of unrestored, for readers that must not wait for an update.
	leftOut atomic.Pointer[[]string]

	// updating is held for the whole of an update, and guards the fields below.
	updating sync.Mutex
	added    []addition
	// serial is the number of the latest layer that was added through the API. It keeps saved layers in the order
	// in which they were added.
	serial int
	// unrestored holds the labels of saved layers that could not be restored.
	unrestored map[string]bool
	// earlier has the states that a revert can go back to, oldest first.
	earlier   []layerState
	listeners []func(*plan.Plan)
}

// addition is what the API has added under one label. If a file has that label too, the addition is only the
// part that was combined into it, so that the file can be read again beneath the addition.
type addition struct {
	serial int
	layer  *plan.Layer
}

// layerState is a snapshot of the layers, kept for a revert. Layers are immutable, so it shares all those
// that have not changed since.
type layerState struct {
	layers []*plan.Layer
	added  []addition
}

// draft is a new plan that has not been adopted yet, with its additions and the notes to log when it is.
type draft struct {
	plan  *plan.Plan
	added []addition
	notes []string
}

// SaveError reports an update that was valid, but could not be saved.
type SaveError struct{ error }

// New loads the layers directory and the saved layers. If some saved layers could not be restored, skipped
// says why. That is not an err, as it must not keep the daemon from starting.
func New(opts Options) (m *Manager, skipped, err error) {
	m = &Manager{opts: opts, unrestored: make(map[string]bool)}
	d, skipped, err := m.restore()
	if err != nil {
		return nil, nil, err
	}
	m.adopt(d)
	return m, skipped, nil
}

// Plan returns the current plan.
func (m *Manager) Plan() *plan.Plan { return m.current.Load() }

// LeftOut returns the labels of the saved layers that are not in the plan, as they could not be restored.
func (m *Manager) LeftOut() []string { return *m.leftOut.Load() }

// Listen calls f with the current plan, and then with each new plan, before the update that made it returns.
func (m *Manager) Listen(f func(*plan.Plan)) {
	m.updating.Lock()
	defer m.updating.Unlock()
	m.listeners = append(m.listeners, f)
	f(m.Plan())
}

// Update is a change to the layers. Its parts apply in the order of its fields.
type Update struct {
	// Revert undoes the last update that changed the plan.
	Revert bool
	// Reread loads the layers directory again, and keeps the added layers.
	Reread bool
	// Remove is the label of a layer to drop.
	Remove string
	// Add is a layer to add, as Placement says.
	Add *plan.Layer
	plan.Placement
}

// Apply makes an update. After an error the plan is as it was.
func (m *Manager) Apply(u Update) error {
	m.updating.Lock()
	defer m.updating.Unlock()
	d, err := m.draft(u)
	if err != nil {
		return err
	}
	unchanged := d.plan == m.Plan() && !m.unrestored[u.Remove]
	if unchanged {
		return nil
	}
	if err := m.save(d.added, u.Remove); err != nil {
		return SaveError{err}
	}
	m.recordForRevert(u, d.plan)
	m.adopt(d)
	return nil
}

// Try returns the plan that Apply would make, and changes nothing.
func (m *Manager) Try(u Update) (*plan.Plan, error) {
	m.updating.Lock()
	defer m.updating.Unlock()
	d, err := m.draft(u)
	return d.plan, err
}

// draft applies an update to the current plan, and returns the result without adopting it.
func (m *Manager) draft(u Update) (d draft, err error) {
	d = draft{plan: m.Plan(), added: m.added}
	if u.Revert {
		d, err = m.revert()
		if err != nil {
			return draft{}, err
		}
	}
	if u.Reread {
		d, err = m.reread(d.plan, d.added)
		if err != nil {
			return draft{}, err
		}
	}
	if u.Remove != "" {
		without, err := d.plan.Remove(u.Remove)
		// A saved layer that could not be restored is not in the plan, but it can still be removed from the store.
		onlyInStore := m.unrestored[u.Remove] && errors.Is(err, plan.ErrNoLayer)
		switch {
		case err == nil:
			d.plan = without
		case !onlyInStore:
			return draft{}, err
		}
		d.added = slices.DeleteFunc(slices.Clone(d.added), func(a addition) bool { return a.layer.Label == u.Remove })
	}
	if u.Add != nil {
		if err := m.add(&d, u.Add, u.Placement); err != nil {
			return draft{}, err
		}
	}
	if !maps.EqualFunc(d.plan.Workloads, m.Plan().Workloads, sameWorkload) {
		return draft{}, errors.New("workloads cannot change while the daemon runs")
	}
	return d, nil
}

func sameWorkload(a, b *plan.Workload) bool { return reflect.DeepEqual(a, b) }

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
	if i := slices.IndexFunc(d.added, func(a addition) bool { return a.layer.Label == layer.Label }); i >= 0 {
		d.added = slices.Clone(d.added)
		d.added[i].layer = d.added[i].layer.Combine(layer)
	} else {
		m.serial++
		d.added = append(d.added, addition{m.serial, layer})
	}
	return nil
}

// reread reads the layers directory, and stacks its layers, then the layer for --args, then the added layers.
func (m *Manager) reread(old *plan.Plan, added []addition) (draft, error) {
	r := readDirectory(filepath.Join(m.opts.Dir, dirName))
	p, err := r.build(func(layers []*plan.Layer) (*plan.Plan, error) {
		if len(m.opts.Args) > 0 {
			args, err := plan.ArgsLayer(layers, m.opts.Args)
			if err != nil {
				return nil, err
			}
			layers = plan.Stack(layers, args)
		}
		for _, a := range added {
			layers = plan.Stack(layers, a.layer)
		}
		return old.Restack(layers)
	})
	return draft{p, added, r.logLines()}, err
}

// adopt makes a draft the current plan, logs its notes and new warnings, and tells the listeners.
func (m *Manager) adopt(d draft) {
	for _, note := range d.notes {
		m.opts.Log.Printf("%s", note)
	}
	for _, warning := range d.plan.WarningsSince(cmp.Or(m.Plan(), new(plan.Plan))) {
		m.opts.Log.Printf("Warning: %v", warning)
	}
	m.added = d.added
	m.current.Store(d.plan)
	m.leftOut.Store(new(slices.Sorted(maps.Keys(m.unrestored))))
	for _, listener := range m.listeners {
		listener(d.plan)
	}
}

// revert drafts the plan from before the last request that changed it. No file is read.
func (m *Manager) revert() (draft, error) {
	if len(m.earlier) == 0 {
		return draft{}, errors.New("cannot revert: no earlier state of the layers is kept")
	}
	last := m.earlier[len(m.earlier)-1]
	p, err := m.Plan().Restack(last.layers)
	// The old list shares its array with the current one. Without Clip, an append could overwrite current
	// additions.
	return draft{plan: p, added: slices.Clip(last.added)}, err
}

// recordForRevert updates the states that a revert can go back to. It must be called before the update's plan
// is adopted. A request that only repeats what the plan already says is not recorded, as there is nothing to
// undo.
func (m *Manager) recordForRevert(u Update, next *plan.Plan) {
	current := m.Plan()
	switch {
	case u.Revert:
		m.earlier = slices.Delete(m.earlier, len(m.earlier)-1, len(m.earlier))
	case !next.HasSameYAML(current):
		m.earlier = slices.Delete(m.earlier, 0, max(0, len(m.earlier)+1-maxReverts))
		m.earlier = append(m.earlier, layerState{current.Layers, m.added})
	}
}

// emptyPlan returns the plan from which every other is derived. It has no layers, but carries this process's
// environment and directory, and the function that looks up this machine's users.
func emptyPlan() *plan.Plan {
	environ := plan.NewEnviron(os.Environ())
	environ.Users = account.Spec.Resolve
	environ.Dir = process.Dir()
	return &plan.Plan{Environ: environ}
}
