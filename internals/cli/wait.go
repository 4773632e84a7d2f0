package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// changeFlags are the flags of a command that begins a change.
type changeFlags struct{ noWait bool }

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
	_, err = a.client.WaitChange(ctx, id)
	cancel()
	stop()
	return err
}

// interruptible returns a context that ends when the program is asked to.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}
