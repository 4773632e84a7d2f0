package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
)

var changesCommand = command{
	name: "changes", usage: "[SERVICE]", maxArgs: 1,
	summary: "List the work that the daemon has done",
	details: `Each start, stop, replan, exec and run of a check is a change. With SERVICE,
only the changes that were asked for it are listed.`,
	example:   "pebble changes web",
	completes: []argKind{serviceArg},
	setup: func(a *app, flags *flagSet) action {
		format, times := flags.format(), flags.timeStyle()
		return func(ctx context.Context, args []string) error {
			filter := client.ChangeFilter{Select: client.ChangesAll}
			if len(args) > 0 {
				filter.Service = args[0]
			}
			if id := filter.Service; id != "" && strings.Trim(id, "0123456789") == "" {
				return fmt.Errorf(`cannot list changes by id: try "pebble tasks %s"`, id)
			}
			changes, err := a.client.Changes(ctx, filter)
			if err == nil && len(changes) == 0 {
				a.remarkUnknown(ctx, serviceArg, args)
			}
			switch {
			case err != nil:
				return err
			case *format != formatText:
				return printList(a, *format, "changes", changes)
			case len(changes) == 0:
				a.remark("no changes found")
				return nil
			}
			t := a.newTable("ID", "Status", "Spawn", "Ready", "Summary")
			for _, c := range changes {
				t.row(c.ID, string(c.Status), times.format(c.SpawnTime), times.format(c.ReadyTime), c.Summary)
			}
			t.row()
			return t.flush()
		}
	},
}

var tasksCommand = command{
	name: "tasks", usage: "[ID]", maxArgs: many,
	summary: "Show the tasks of a change, and their logs",
	details: `Name the change by its ID, or with --last. A "?" after the kind makes it no
error if there is no such change.`,
	example: "pebble tasks --last replan",
	setup: func(a *app, flags *flagSet) action {
		last := flags.String("last", "", "take the newest change of this `KIND`, such as start or replan")
		format, times := flags.format(), flags.timeStyle()
		flags.require(func() error {
			if (flags.NArg() == 0) == (*last == "") {
				return errors.New("give either a change's ID or --last KIND")
			}
			return nil
		})
		return func(ctx context.Context, args []string) error {
			var change client.Change
			var err error
			if *last == "" {
				a.ignore(args[1:])
				change, err = a.client.Change(ctx, args[0])
			} else {
				change, err = a.lastChange(ctx, *last)
			}
			switch {
			case err != nil || change.ID == "":
				return err
			case *format != formatText:
				return a.printData(*format, change)
			}
			return a.printTasks(change.Tasks, times)
		}
	},
}

// lastChange returns the newest change of a kind. If the kind ends in "?" and
// there is none, it returns the zero Change.
func (a *app) lastChange(ctx context.Context, kind string) (client.Change, error) {
	kind, mayBeMissing := strings.CutSuffix(kind, "?")
	changes, err := a.client.Changes(ctx, client.ChangeFilter{Select: client.ChangesAll})
	if err != nil {
		return client.Change{}, err
	}
	for _, change := range slices.Backward(changes) {
		if string(change.Kind) == kind {
			return change, nil
		}
	}
	if mayBeMissing {
		return client.Change{}, nil
	}
	return client.Change{}, fmt.Errorf("cannot find a change of kind %q", kind)
}

func (a *app) printTasks(tasks []client.Task, times *timeStyle) error {
	t := a.newTable("Status", "Spawn", "Ready", "Summary")
	for _, task := range tasks {
		t.row(string(task.Status), times.format(task.SpawnTime), times.format(task.ReadyTime), task.Summary)
	}
	if err := t.flush(); err != nil {
		return err
	}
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
	return nil
}

// printFitted wraps text on a terminal, and indents what it wraps.
func (a *app) printFitted(text string) {
	const indent = "    "
	if width := a.screenWidth(); width > 0 {
		var lines []string
		for line := range strings.SplitSeq(text, "\n") {
			lines = append(lines, strings.Join(fit(line, width-len(indent)), "\n"+indent))
		}
		text = strings.Join(lines, "\n")
	}
	a.println(text)
}

// indentRest indents an entry's later lines, so that none can pass for an entry.
func indentRest(entry string) string {
	const indent = "    "
	first, rest, multiline := strings.Cut(entry, "\n")
	if !multiline {
		return entry
	}
	for line := range strings.SplitSeq(rest, "\n") {
		first += "\n" + indent + strings.TrimPrefix(line, indent)
	}
	return first
}
