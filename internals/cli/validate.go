package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

var validateCommand = command{
	name: "validate", usage: "[FILE|DIR...]", maxArgs: many, local: true,
	summary: "Check layers, with no daemon",
	details: `The layers are taken as one stack, in the order given, or else from
$PEBBLE/layers. Every error is listed, each with its file and line. So is a
warning of what a daemon would accept, though it can never work.`,
	example:   "pebble validate layers/ override.yaml",
	completes: []argKind{localFileArg},
	setup: func(a *app, flags *flagSet) action {
		strict := flags.Bool("strict", false, "fail on warnings too")
		return func(_ context.Context, paths []string) error {
			if len(paths) == 0 {
				paths = []string{filepath.Join(client.Dir(), "layers")}
			}
			notes, warnings, err := planstate.Validate(paths...)
			for _, note := range notes {
				a.remark("note: " + escape(note))
			}
			if faults, ok := errors.AsType[plan.Errors](err); ok {
				for _, fault := range faults {
					a.remark(escape(fault.Error()))
				}
				return fmt.Errorf("found %s in the layers", phrase.Count(len(faults), "problem", "problems"))
			} else if err != nil {
				return err
			}
			for _, warning := range warnings {
				a.remark("warning: " + escape(warning.Error()))
			}
			if *strict && len(warnings) > 0 {
				return fmt.Errorf("found %s in the layers", phrase.Count(len(warnings), "warning", "warnings"))
			}
			a.println("The layers are valid.")
			return nil
		}
	},
}
