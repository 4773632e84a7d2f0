package cli

// This file waits for a change that a command has begun, such as a start or a replan. A change is the
// daemon's record of one piece of work, and its tasks are the steps of that work.

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/pebble/pebble/client"
)

func (f *flagSet) noWait() *bool {
	return f.Bool("no-wait", false, "print the change's id, and do not wait for it")
}

// runChange calls begin, which returns the id of a new change, and waits for that change to end. With
// noWait it prints the id instead. An interrupt aborts the change, and a second interrupt ends the
// program. named are the services that the user asked for, if any.
func (a *app) runChange(
	ctx context.Context, noWait bool, begin func(context.Context) (string, error), named ...string,
) error {
	if noWait {
		id, err := begin(ctx)
		if err == nil {
			a.println(id)
		}
		return err
	}

	// Interrupts are caught from before the change exists, so that an early one cannot end the program and
	// leave the change running.
	interrupted, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	context.AfterFunc(interrupted, release)
	id, err := begin(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	// The abort's error is ignored. It fails if the change has just ended, and the wait then reports the
	// outcome.
	defer context.AfterFunc(interrupted, func() { _, _ = a.client.AbortChange(ctx, id) })()

	summary := sync.OnceValue(func() string {
		// If this fails, the spinner is simply shown without a summary.
		change, _ := a.client.Change(ctx, id)
		return escape(change.Summary)
	})
	stop := a.animate(func(frame int) string { return spinner(frame) + " " + summary() })
	change, err := a.client.WaitChange(ctx, id)
	cancel()
	stop()
	if change.Kind == client.KindStop || change.Kind == client.KindRestart {
		a.reportOthersStopped(change, named)
	}
	return err
}

// reportOthersStopped tells the user which services a change stopped or restarted besides those that were
// named. A task has no field for its service, so the name is read from the task's summary, `Stop service
// "NAME"`, which upstream Pebble's daemon words in the same way.
func (a *app) reportOthersStopped(change client.Change, named []string) {
	var stopped, restarted []string
	for _, task := range change.Tasks {
		_, quoted, _ := strings.Cut(task.Summary, " service ")
		name, err := strconv.Unquote(quoted)
		if err != nil || task.Status != client.ChangeDone || slices.Contains(named, name) {
			continue
		}
		// A stop that had nothing to do logs why, and has no line that says "stopping".
		didStop := len(task.Log) == 0 || strings.Contains(strings.Join(task.Log, "\n"), quoted+" stopping: ")
		i := slices.Index(stopped, name)
		if task.Kind == client.KindStart && i >= 0 {
			stopped = slices.Delete(stopped, i, i+1)
			restarted = append(restarted, name)
		} else if task.Kind == client.KindStop && didStop {
			stopped = append(stopped, name)
		}
	}
	if len(stopped) > 0 {
		a.printStderr("Also stopped: " + escape(strings.Join(stopped, ", ")))
	}
	if len(restarted) > 0 {
		a.printStderr("Also restarted: " + escape(strings.Join(restarted, ", ")))
	}
}

// interruptible returns a context that is cancelled by SIGINT or SIGTERM.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
