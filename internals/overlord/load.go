package overlord

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
)

const (
	stateFile = ".pebble.journal"
	groupFile = ".pebble.groups"
)

// load opens the state file, reads the layers and restores what was saved. The layers are read before
// anything is written, so a daemon that refuses its layers leaves the disk unchanged.
func (o *Overlord) load(opts Options) error {
	path := filepath.Join(opts.Dir, stateFile)
	if opts.NoPersist {
		path = ""
	}
	o.store = store.Open(path)
	planOpts := planstate.Options{Dir: opts.Dir, Files: opts.Files, Args: opts.Args, Log: o.log}
	if opts.PersistLayers {
		planOpts.Store = o.store
	}
	plans, skippedLayers, err := planstate.New(planOpts)
	if err != nil {
		return err
	}
	o.Plans = plans
	o.reaper, err = process.NewReaper()
	if err != nil {
		return err
	}
	if opts.RecordGroups {
		o.groups = openGroupFile(filepath.Join(opts.Dir, groupFile), o.reaper)
	} else {
		o.groups = loadGroupRecord(o.store, o.reaper)
	}
	o.Identities = identstate.New(o.store)
	var inherited *state.Inheritance
	var importErr error
	if !opts.NoPersist {
		inherited, importErr = o.importUpstreamState(opts.Dir)
	}
	floor := opts.IDsAbove
	if floor > 0 && inherited == nil {
		inherited = &state.Inheritance{Last: state.IDs{Change: floor, Task: floor, Notice: floor}}
	}
	o.State = state.New(o.store, inherited)
	for _, err := range []error{o.store.Damage(), importErr, skippedLayers} {
		if err != nil {
			o.Warn(err.Error())
		}
	}
	kept := "identities, notices, changes and history"
	if opts.PersistLayers {
		kept = "layers, " + kept
	}
	o.store.OnHealth(func(err error) {
		if err != nil {
			err = fmt.Errorf("%s are not being saved: %w", kept, err)
		}
		o.Report(client.ReasonDaemon, "state", err)
	})
	return o.seedIdentities(opts.Identities)
}

// seedIdentities applies the identities of the --identities flag. The audit log attributes the changes to
// the user who started the daemon.
func (o *Overlord) seedIdentities(identities map[string]*client.Identity) error {
	if len(identities) == 0 {
		return nil
	}
	events, err := o.Identities.Seed(identities)
	if err != nil {
		return fmt.Errorf("cannot apply --identities: %w", err)
	}
	for _, event := range events {
		description := fmt.Sprintf("Changing identity %q for --identities", event.Name)
		o.log.Audit(logger.Warn, fmt.Sprintf("%s:%d,%s", event.Kind, os.Getuid(), event.Detail()), description)
	}
	return nil
}
