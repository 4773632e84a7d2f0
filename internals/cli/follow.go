package cli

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

// changeFlags are the flags of a command that begins a change.
type changeFlags struct {
	noWait bool
	// named are the services that the command was given, if it takes any.
	named []string
}

func (f *flagSet) change() *changeFlags {
	var flags changeFlags
	f.BoolVar(&flags.noWait, "no-wait", false, "print the change's id, and do not wait for it")
	return &flags
}

// follow begins a change, and waits for it to end. An interrupt aborts the
// change, and a second one ends the program.
func (a *app) follow(ctx context.Context, flags *changeFlags, begin func(context.Context) (string, error)) error {
	if flags.noWait {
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
		a.remarkOthersStopped(change, flags.named)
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
