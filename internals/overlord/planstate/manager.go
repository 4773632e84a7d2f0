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
	Dir  string
	Args []plan.ServiceArgs
	Log  *logger.Logger
	// Store is where added layers outlive the daemon. If nil, they do not.
	Store *store.Store
}

// Manager owns the plan. Readers never wait for an update.
type Manager struct {
	opts    Options
	current atomic.Pointer[plan.Plan]
	// leftOut is the sorted keys of unrestored, for readers that must not wait for an update.
	leftOut atomic.Pointer[[]string]

	updating sync.Mutex
	added    []addition
	serial   int // of the last addition
	// unrestored holds the labels of saved layers that could not be restored.
	unrestored map[string]bool
	earlier    []layerState // oldest first
	listeners  []func(*plan.Plan)
}

// addition is what the API has put under one label. For a label that is also a
// file's, it is only the part that was combined in, so that the file can be
// read again beneath it.
type addition struct {
	serial int
	layer  *plan.Layer
}

// layerState is the layers as they were at one time. Layers are immutable, so
// it shares all that has not changed since.
type layerState struct {
	layers []*plan.Layer
	added  []addition
}

// draft is a plan that has not been accepted yet.
type draft struct {
	plan  *plan.Plan
	added []addition
	notes []string
}

// SaveError reports an update that was valid, but could not be saved.
type SaveError struct{ error }

// New loads the layers directory. It also returns why saved layers were left
// out, if they were: that must not keep the daemon from starting.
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

// Listen calls f with the current plan, and then with each new one before its
// update returns.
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
	unchanged := d.plan == m.Plan() && !m.unrestored[u.Remove]
	if err != nil || unchanged {
		return err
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

func (m *Manager) draft(u Update) (d draft, err error) {
	d = draft{plan: m.Plan(), added: m.added}
	if u.Revert {
		if d, err = m.revert(); err != nil {
			return draft{}, err
		}
	}
	if u.Reread {
		if d, err = m.reread(d.plan, d.added); err != nil {
			return draft{}, err
		}
	}
	if u.Remove != "" {
		switch without, err := d.plan.Remove(u.Remove); {
		case err == nil:
			d.plan = without
		case !m.unrestored[u.Remove] || !errors.Is(err, plan.ErrNoLayer):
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

func (m *Manager) add(d *draft, layer *plan.Layer, how plan.Placement) error {
	next, err := d.plan.Add(layer, how)
	if err != nil || next == d.plan {
		return err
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

// reread stacks the directory's layers, then --args, then the added layers.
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
	return draft{plan: p, added: slices.Clip(last.added)}, err // or an append could overwrite the current ones
}

// recordForRevert is called before an update's plan is adopted. A request that only
// sends again what the plan already says is no step to undo.
func (m *Manager) recordForRevert(u Update, next *plan.Plan) {
	switch current := m.Plan(); {
	case u.Revert:
		m.earlier = slices.Delete(m.earlier, len(m.earlier)-1, len(m.earlier))
	case !next.SaysTheSameAs(current):
		m.earlier = slices.Delete(m.earlier, 0, max(0, len(m.earlier)+1-maxReverts))
		m.earlier = append(m.earlier, layerState{current.Layers, m.added})
	}
}

// emptyPlan is what every plan is derived from. It brings this process's
// environment and directory, and this machine's users.
func emptyPlan() *plan.Plan {
	environ := plan.NewEnviron(os.Environ())
	environ.Users = account.Spec.Resolve
	environ.Dir = process.Dir()
	return &plan.Plan{Environ: environ}
}
