package cli

// This file has the commands that list changes and their tasks. A change is the daemon's record of one
// piece of work, such as a start or a replan, and its tasks are the steps of that work.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
)

var changesCommand = command{
	name: "changes", usage: "[SERVICE]", maxArgs: 1, output: withFormatAndTimes,
	summary: "List the work that the daemon has done",
	details: `Each start, stop, replan, exec and run of a check is a change. With SERVICE,
only the changes that were asked for it are listed.`,
	example: "pebble changes web",
	run: func(ctx context.Context, a *app, args []string) error {
		filter := client.ChangeFilter{Select: client.ChangesAll}
		if len(args) > 0 {
			filter.Service = args[0]
		}
		id := filter.Service
		if id != "" && strings.Trim(id, "0123456789") == "" {
			return fmt.Errorf(`cannot list changes by id: try "pebble tasks %s"`, id)
		}
		changes, err := a.client.Changes(ctx, filter)
		if err != nil {
			return err
		} else if len(changes) == 0 {
			a.reportUnknown(ctx, serviceArg, args)
		}
		return printList(a, "changes", changes, "no changes found", func() {
			t := a.newTable("ID", "Status", "Spawn", "Ready", "Summary")
			for _, c := range changes {
				t.row(c.ID, string(c.Status), a.when(c.SpawnTime), a.when(c.ReadyTime), c.Summary)
			}
			t.row()
			t.print()
		})
	},
}

var tasksCommand = command{
	name: "tasks", usage: "[ID]", maxArgs: many, output: withFormatAndTimes,
	summary: "Show the tasks of a change, and their logs",
	details: `Name the change by its ID, or with --last. A "?" after the kind makes it no
error if there is no such change.`,
	example: "pebble tasks --last replan",
	setup: func(a *app, flags *flagSet) action {
		last := flags.String("last", "", "take the newest change of this `KIND`, such as start or replan")
		flags.require(func() error {
			hasID := flags.NArg() > 0
			hasLast := *last != ""
			if hasID == hasLast {
				return errors.New("give either a change's ID or --last KIND")
			}
			return nil
		})
		return func(ctx context.Context, args []string) error {
			var change client.Change
			var err error
			if *last == "" {
				a.reportIgnoredArgs(args[1:])
				change, err = a.client.Change(ctx, args[0])
			} else {
				change, err = a.lastChange(ctx, *last)
			}
			switch {
			case err != nil || change.ID == "":
				return err
			case a.format != formatText:
				return a.printData(change)
			}
			a.printTasks(change.Tasks)
			return nil
		}
	},
}

// lastChange returns the newest change of a kind. If there is none, that is an error, unless the kind ends
// in "?": then lastChange returns the zero Change.
func (a *app) lastChange(ctx context.Context, kind string) (client.Change, error) {
	kind, mayBeMissing := strings.CutSuffix(kind, "?")
	changes, err := a.client.Changes(ctx, client.ChangeFilter{Select: client.ChangesAll})
	for _, change := range slices.Backward(changes) {
		if string(change.Kind) == kind {
			return change, err
		}
	}
	if err != nil {
		return client.Change{}, err
	}
	if mayBeMissing {
		return client.Change{}, nil
	}
	return client.Change{}, fmt.Errorf("cannot find a change of kind %q", kind)
}

func (a *app) printTasks(tasks []client.Task) {
	t := a.newTable("Status", "Spawn", "Ready", "Summary")
	for _, task := range tasks {
		t.row(string(task.Status), a.when(task.SpawnTime), a.when(task.ReadyTime), task.Summary)
	}
	t.print()
	for _, task := range tasks {
		if len(task.Log) == 0 {
			continue
		}
		a.printf("\n%s\n", strings.Repeat(".", 70))
		a.printFitted(escape(task.Summary) + "\n")
		for _, entry := range task.Log {
			a.printFitted(indentRest(escapeLines(entry)))
		}
	}
	a.println("")
}

const logIndent = "    "

// printFitted prints text. On a terminal it wraps long lines, and indents their continuations.
func (a *app) printFitted(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		width := a.screenWidth()
		if width > 0 {
			line = strings.Join(fit(line, width-len(logIndent)), "\n"+logIndent)
		}
		a.println(line)
	}
}

// indentRest indents the lines of a log entry after the first, so that none of them can be mistaken for a
// new entry. A line that is already indented is not indented twice.
func indentRest(entry string) string {
	return strings.ReplaceAll(strings.ReplaceAll(entry, "\n"+logIndent, "\n"), "\n", "\n"+logIndent)
}
