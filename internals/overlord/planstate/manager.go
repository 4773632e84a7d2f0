// Package planstate holds the current plan. It reads the layers directory, and
// applies each update whole or not at all.
package planstate

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
)

const dirName = "layers"

// Options configure a Manager.
type Options struct {
	// Dir is $PEBBLE.
	Dir string
	// Files, if there are any, are read in place of the layers directory.
	Files []string
	// Args replaces the default arguments of some services, as "pebble run --args" asks.
	Args []plan.ServiceArgs
	Log  *logger.Logger
	// Store saves the layers that are added through the API, and the steps for a revert, for the next daemon. If
	// it is nil, they are not saved.
	Store *store.Store
}

// Manager owns the plan. Readers never wait for an update.
type Manager struct {
	opts    Options
	current atomic.Pointer[plan.Plan]
	// leftOut has the sorted keys of unrestored, for readers that must not wait for an update.
	leftOut atomic.Pointer[[]string]
	// readVersions has the modification time that each of Options.Files had when it was last taken into the plan.
	readVersions atomic.Pointer[[]time.Time]

	pinning pinQueue

	// updating is held for the whole of an update, and guards the fields below.
	updating sync.Mutex
	sources  sources
	// serial is the number of the latest layer that was added through the API. It keeps saved layers in the order
	// in which they were added.
	serial int
	// unrestored holds the labels of saved layers that could not be restored.
	unrestored map[string]bool
	// steps has the steps by which a revert can go back, oldest first.
	steps     []step
	listeners []func(*plan.Plan)
}

// SaveError reports an update that was valid, but was refused because it could not be saved.
type SaveError struct{ error }

// New loads the layers directory and the saved layers. If some saved layers could not be restored, skipped
// says why. That is not an err, as it must not keep the daemon from starting.
func New(opts Options) (m *Manager, skipped, err error) {
	m = &Manager{opts: opts, unrestored: make(map[string]bool)}
	m.readVersions.Store(new(modificationTimes(opts.Files)))
	d, skipped, err := m.restore()
	if err != nil {
		return nil, nil, err
	}
	m.restoreSteps(d)
	m.adopt(d)
	return m, skipped, nil
}

// Plan returns the current plan.
func (m *Manager) Plan() *plan.Plan { return m.current.Load() }

// Origin says where the layers that do not come through the API are read from.
func (m *Manager) Origin() []string {
	if len(m.opts.Files) > 0 {
		return m.opts.Files
	}
	return []string{filepath.Join(m.opts.Dir, dirName)}
}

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
	// Revert undoes the last update that changed the plan. Only Try may combine it with the other parts.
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
//
// An update that adds a layer is refused if it cannot be saved. Any other update is made even then, because it
// may be the way to stop what has filled the disk. The store writes it later, and unsaved says why it could not
// do so now.
func (m *Manager) Apply(u Update) (unsaved, err error) {
	m.updating.Lock()
	defer m.updating.Unlock()
	if u.Reread {
		// The times are taken first, so that an edit that is made during the reading counts as unread.
		versions := modificationTimes(m.opts.Files)
		defer func() {
			if err == nil {
				m.readVersions.Store(&versions)
			}
		}()
	}
	d, err := m.draft(u)
	if unfit, ok := errors.AsType[unfitStepError](err); ok {
		return nil, m.skipUnfitStep(unfit)
	} else if err != nil {
		return nil, err
	}
	unchanged := d.plan == m.Plan() && len(d.forgotten) == 0
	if unchanged {
		return nil, nil
	}
	changes, undo := compare(m.sources, d.sources)
	for _, label := range d.forgotten {
		changes[layerKey{plan.SourceAPI, label}] = version{}
	}
	steps := m.stepsAfter(u, d, undo)
	policy := queueIfUnsaved
	if u.Add != nil {
		policy = refuseIfUnsaved
	}
	unsaved, err = m.save(changes, steps, policy)
	if err != nil {
		return nil, SaveError{err}
	}
	for key := range changes {
		if m.isUnrestored(key) {
			delete(m.unrestored, key.label)
		}
	}
	m.steps = steps
	m.adopt(d)
	return unsaved, nil
}

// Try returns the plan that Apply would make, and changes nothing.
func (m *Manager) Try(u Update) (*plan.Plan, error) {
	m.updating.Lock()
	defer m.updating.Unlock()
	d, err := m.draft(u)
	return d.plan, err
}

// adopt makes a draft the current plan, logs its notes and new warnings, and tells the listeners.
func (m *Manager) adopt(d draft) {
	for _, note := range d.notes {
		m.opts.Log.Printf("%s", note)
	}
	for _, warning := range d.plan.WarningsSince(cmp.Or(m.Plan(), new(plan.Plan))) {
		m.opts.Log.Printf("Warning: %v", warning)
	}
	m.sources = d.sources
	m.current.Store(d.plan)
	m.leftOut.Store(new(slices.Sorted(maps.Keys(m.unrestored))))
	for _, listener := range m.listeners {
		listener(d.plan)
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
