package cli

// This file has the commands that show and change the plan and its layers. A replan is the request that
// makes the running services match the plan.

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/textfile"
)

var planCommand = command{
	name:    "plan",
	summary: "Show the plan that the layers add up to",
	example: "pebble plan",
	run: func(ctx context.Context, a *app, _ []string) error {
		text, err := a.client.Plan(ctx)
		a.printf("%s", text)
		return err
	},
}

var addCommand = command{
	name: "add", usage: "LABEL FILE", minArgs: 2, maxArgs: 2,
	summary: "Add a layer to the plan",
	details: `The layer is checked whole, and one that is refused changes nothing. Checks and
log targets follow the new plan at once. Services follow it at the next replan.`,
	example: "pebble add web web.yaml --combine --replan",
	setup: func(a *app, flags *flagSet) action {
		var layer client.Layer
		flags.BoolVar(&layer.Combine, "combine", false, "merge into the layer with this label, if there is one")
		flags.BoolVar(&layer.Inner, "inner", false, "let a \"dir/name\" label go before later layers")
		replan := flags.Bool("replan", false, "replan once the layer is added")
		dryRun := a.dryRunFlag(flags)
		noWait := flags.noWait()
		flags.needs("no-wait", "replan")
		return func(ctx context.Context, args []string) error {
			label, path := args[0], args[1]
			text, err := textfile.Read(path, plan.MaxLayerSize)
			if err != nil {
				return fmt.Errorf("cannot read layer %q: %w", label, err)
			}
			if label == "" {
				return errors.New("cannot add a layer with an empty label")
			}
			layer.Label = label
			layer.YAML = string(text)
			layer.File = filepath.Base(path)
			if *dryRun {
				return a.preview(ctx, client.PreviewRequest{Layer: layer})
			}
			if err := a.client.AddLayer(ctx, layer); err != nil {
				return err
			}
			done := fmt.Sprintf("Layer %q added successfully from %q", label, path)
			return a.thenReplan(ctx, done, *replan, *noWait)
		}
	},
}

var replanCommand = command{
	name: "replan", maxArgs: 1,
	summary: "Bring every service to the plan, and do no more",
	details: `This restarts or reloads the services whose config has changed, starts enabled
ones that are stopped, and stops those that have left the plan. With nothing
to do it does nothing, so it is safe to run at any time.`,
	example: "pebble replan --reread --dry-run",
	setup: func(a *app, flags *flagSet) action {
		reread := flags.Bool("reread", false, "read the layer files again first")
		dryRun := a.dryRunFlag(flags)
		noWait := flags.noWait()
		return func(ctx context.Context, surplus []string) error {
			a.reportIgnoredArgs(surplus)
			if *dryRun {
				return a.preview(ctx, client.PreviewRequest{Reread: *reread})
			}
			if *reread {
				if err := a.editLayers(ctx, client.LayersRequest{Action: client.LayerActionReread}); err != nil {
					return err
				}
			} else {
				defer a.remindOfEdits(ctx)
			}
			return a.runChange(ctx, *noWait, a.client.Replan)
		}
	},
}

var revertCommand = command{
	name:    "revert",
	summary: "Undo the last change to the plan",
	details: `This puts the layers back as they were before the last request that changed the
plan, and can go back ten steps. No file is restored, and services follow at
the next replan.`,
	example: "pebble revert --replan",
	setup: func(a *app, flags *flagSet) action {
		replan := flags.Bool("replan", false, "replan once the layers are back")
		dryRun := a.dryRunFlag(flags)
		noWait := flags.noWait()
		flags.needs("no-wait", "replan")
		return func(ctx context.Context, _ []string) error {
			if *dryRun {
				return a.preview(ctx, client.PreviewRequest{Revert: true})
			}
			if err := a.editLayers(ctx, client.LayersRequest{Action: client.LayerActionRevert}); err != nil {
				return err
			}
			return a.thenReplan(ctx, "Reverted the last change to the plan", *replan, *noWait)
		}
	},
}

// editLayers changes the layers, and warns if the daemon has made the change but could not save it.
func (a *app) editLayers(ctx context.Context, req client.LayersRequest) error {
	result, err := a.client.EditLayers(ctx, req)
	if result.Unsaved != "" {
		a.warn(fmt.Errorf("the change is in force, but is not saved yet: %s", result.Unsaved))
	}
	return err
}

// thenReplan prints done, which reports a change to the layers, and then replans if --replan was given.
func (a *app) thenReplan(ctx context.Context, done string, replan, noWait bool) error {
	if noWait {
		// Under --no-wait, stdout must hold only the id of the replan's change (the daemon's record of
		// that work), for scripts to read.
		a.printStderr(done)
	} else {
		a.println(done)
	}
	if err := a.out.Flush(); err != nil {
		return err
	}
	if !replan {
		return nil
	}
	return a.runChange(ctx, noWait, a.client.Replan)
}

// dryRunFlag declares --dry-run, and the --format flag that applies to a dry run's output.
func (a *app) dryRunFlag(flags *flagSet) *bool {
	flags.exclusive("dry-run", "no-wait")
	flags.needs("format", "dry-run")
	dryRun := flags.Bool("dry-run", false, "show what a replan would then do, and change nothing")
	a.formatFlag(flags)
	return dryRun
}

// preview is a dry run: it prints what a replan would do to each service after the request.
func (a *app) preview(ctx context.Context, req client.PreviewRequest) error {
	preview, err := a.client.Preview(ctx, req)
	if err != nil {
		return err
	}
	return printList(a, "services", preview.Services, "No service would be touched.", func() {
		t := a.newTable("Service", "Action", "Changed", "Reason")
		for _, step := range preview.Services {
			if step.Order != "" {
				step.Reason += "; " + string(step.Order)
			}
			if step.Replicas != nil {
				step.Reason = phrase.Copies(step.Replicas) + ": " + step.Reason
			}
			t.row(step.Name, string(step.Action), strings.Join(step.Changed, ", "), step.Reason)
		}
		t.print()
	})
}

var layersCommand = command{
	name: "layers", output: withFormat,
	summary: "List the layers, in the order that they are merged",
	example: "pebble layers",
	run: func(ctx context.Context, a *app, _ []string) error {
		layers, err := a.client.Layers(ctx)
		if err != nil {
			return err
		}
		return printList(a, "layers", layers, "Plan has no layers.", func() {
			t := a.newTable("Order", "Label", "Source")
			for _, layer := range layers {
				t.row(strconv.Itoa(layer.Order), layer.Label, string(layer.Source))
			}
			t.print()
		})
	},
}

var removeLayerCommand = command{
	name: "remove-layer", usage: "LABEL", minArgs: 1, maxArgs: 1,
	summary: "Drop a layer from the plan",
	details: `It is refused if the plan would be invalid without the layer. No file is
deleted, and services follow at the next replan.`,
	example: "pebble remove-layer debug && pebble replan",
	run: func(ctx context.Context, a *app, args []string) error {
		req := client.LayersRequest{Action: client.LayerActionRemove, Layer: client.Layer{Label: args[0]}}
		if err := a.editLayers(ctx, req); err != nil {
			return err
		}
		a.printf("Layer %q removed\n", args[0])
		return nil
	},
}

var validateCommand = command{
	name: "validate", usage: "[FILE|DIR...]", maxArgs: many, local: true,
	summary: "Check layers, with no daemon",
	details: `The layers are taken as one stack, in the order given, or else from
$PEBBLE/layers. Every error is listed, each with its file and line. So is a
warning of what a daemon would accept, though it can never work.`,
	example: "pebble validate layers/ override.yaml",
	setup: func(a *app, flags *flagSet) action {
		strict := flags.Bool("strict", false, "fail on warnings too")
		toRun := flags.Bool("run", false, "take the files as \"pebble run FILE\" would")
		return func(_ context.Context, paths []string) error {
			validate := planstate.Validate
			switch {
			case *toRun && len(paths) == 0:
				return errors.New("--run needs a FILE")
			case *toRun:
				validate = planstate.ValidateToRun
			case len(paths) == 0:
				paths = []string{filepath.Join(client.Dir(), "layers")}
			}
			notes, warnings, err := validate(paths...)
			for _, note := range notes {
				a.printStderr("note: " + escape(note))
			}
			if faults, ok := errors.AsType[plan.Errors](err); ok {
				for _, fault := range faults {
					a.printStderr(escape(fault.Error()))
				}
				if _, _, err := planstate.ValidateToRun(paths...); err == nil {
					a.printStderr(`note: "pebble run FILE" would accept these paths; to check for that, add --run`)
				}
				return fmt.Errorf("found %s in the layers", phrase.Count(len(faults), "problem", "problems"))
			} else if err != nil {
				return err
			}
			for _, warning := range warnings {
				a.warn(warning)
			}
			if *strict && len(warnings) > 0 {
				return fmt.Errorf("found %s in the layers", phrase.Count(len(warnings), "warning", "warnings"))
			}
			a.println("The layers are valid.")
			return nil
		}
	},
}
