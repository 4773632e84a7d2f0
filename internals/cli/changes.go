package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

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
		if id := filter.Service; id != "" && strings.Trim(id, "0123456789") == "" {
			return fmt.Errorf(`cannot list changes by id: try "pebble tasks %s"`, id)
		}
		changes, err := a.client.Changes(ctx, filter)
		if err != nil {
			return err
		} else if len(changes) == 0 {
			a.remarkUnknown(ctx, serviceArg, args)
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
			case a.format != formatText:
				return a.printData(change)
			}
			a.printTasks(change.Tasks)
			return nil
		}
	},
}

// lastChange returns the newest change of a kind. If the kind ends in "?" and
// there is none, it returns the zero Change.
func (a *app) lastChange(ctx context.Context, kind string) (client.Change, error) {
	kind, mayBeMissing := strings.CutSuffix(kind, "?")
	changes, err := a.client.Changes(ctx, client.ChangeFilter{Select: client.ChangesAll})
	for _, change := range slices.Backward(changes) {
		if string(change.Kind) == kind {
			return change, err
		}
	}
	if err != nil || mayBeMissing {
		return client.Change{}, err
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

// printFitted wraps text on a terminal, and indents what it wraps.
func (a *app) printFitted(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		if width := a.screenWidth(); width > 0 {
			line = strings.Join(fit(line, width-len(logIndent)), "\n"+logIndent)
		}
		a.println(line)
	}
}

// indentRest indents an entry's later lines, so that none can pass for an entry.
func indentRest(entry string) string {
	return strings.ReplaceAll(strings.ReplaceAll(entry, "\n"+logIndent, "\n"), "\n", "\n"+logIndent)
}

func (f *flagSet) noWait() *bool {
	return f.Bool("no-wait", false, "print the change's id, and do not wait for it")
}

// follow begins a change, and waits for it to end. An interrupt aborts the
// change, and a second one ends the program. named are the services that were asked for.
func (a *app) follow(ctx context.Context, noWait bool, begin func(context.Context) (string, error), named ...string) error {
	if noWait {
		id, err := begin(ctx)
		if err == nil {
			a.println(id)
		}
		return err
	}

	// Interrupts are caught from before the change exists, so none leaves it
	// running unattended.
	interrupted, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	context.AfterFunc(interrupted, release)
	id, err := begin(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	// An abort fails if the change has just ended, which the wait reports.
	defer context.AfterFunc(interrupted, func() { _, _ = a.client.AbortChange(ctx, id) })()

	summary := sync.OnceValue(func() string {
		change, _ := a.client.Change(ctx, id) // the spinner can do without
		return escape(change.Summary)
	})
	stop := a.animate(func(frame int) string { return spinner(frame) + " " + summary() })
	change, err := a.client.WaitChange(ctx, id)
	cancel()
	stop()
	if change.Kind == client.KindStop || change.Kind == client.KindRestart {
		a.remarkOthersStopped(change, named)
	}
	return err
}

// remarkOthersStopped says what a change took down besides the named services.
func (a *app) remarkOthersStopped(change client.Change, named []string) {
	var stopped, restarted []string
	for _, task := range change.Tasks {
		_, quoted, _ := strings.Cut(task.Summary, " service ")
		name, err := strconv.Unquote(quoted)
		if err != nil || task.Status != client.ChangeDone || slices.Contains(named, name) {
			continue
		}
		// The log of a stop that had nothing to do says that instead.
		didStop := len(task.Log) == 0 || strings.Contains(strings.Join(task.Log, "\n"), quoted+" stopping: ")
		if i := slices.Index(stopped, name); task.Kind == client.KindStart && i >= 0 {
			stopped, restarted = slices.Delete(stopped, i, i+1), append(restarted, name)
		} else if task.Kind == client.KindStop && didStop {
			stopped = append(stopped, name)
		}
	}
	if len(stopped) > 0 {
		a.remark("Also stopped: " + escape(strings.Join(stopped, ", ")))
	}
	if len(restarted) > 0 {
		a.remark("Also restarted: " + escape(strings.Join(restarted, ", ")))
	}
}

// interruptible returns a context that ends when the program is asked to.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
