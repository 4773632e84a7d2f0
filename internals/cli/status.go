package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pebble/pebble/client"
)

// The daemon derives its status on each request, so it has no event that a long poll could wait for. --wait
// therefore polls, with a pause that grows from firstStatusPause to lastStatusPause.
const (
	firstStatusPause = 10 * time.Millisecond
	lastStatusPause  = 250 * time.Millisecond
)

var statusCommand = command{
	name: "status", usage: "[SERVICE]", maxArgs: 1, output: withFormatAndTimes,
	summary: "Say whether what runs is what the plan says, and if not, why",
	details: `The first line is the worst state of any part. The exit code is 0 only for "ok".

  failed    a service or job ended with an error, and will not be restarted
  degraded  a check is down, or something fails and is being retried
  stopped   an enabled service is not running, by request or --hold
  starting  a service or a check is not ready yet
  stale     a service runs with an old config
  ok        none of these

With SERVICE it is one page about that service, and the exit code is for it
alone: its state, processes, ports, checks, last events, last crash and last
output.`,
	example: "pebble status --wait 1m",
	setup: func(a *app, flags *flagSet) action {
		wait := flags.duration("wait", "wait up to `DURATION` for \"ok\"")
		watch := flags.Bool("watch", false, "keep showing the status, until interrupted")
		flags.exclusive("wait", "watch")
		return func(ctx context.Context, names []string) error {
			if *watch {
				return a.watchStatus(ctx, names)
			}
			p, err := a.readPage(ctx, names, *wait)
			if err != nil {
				return err
			}
			if err := a.printStatus(p); err != nil {
				return err
			}
			if p.Status.Status == client.StateOK {
				return nil
			}
			return exitCode(1)
		}
	},
}

// awaitOK polls until the status is "ok" or the timeout has passed, and returns the last status. It also
// waits for a daemon that is not up yet.
func (a *app) awaitOK(ctx context.Context, names []string, timeout time.Duration) (statusPage, error) {
	deadline := time.Now().Add(timeout)
	if timeout > 0 {
		defer a.animate(func(frame int) string { return spinner(frame) + ` Waiting for "ok"` })()
		// A daemon that hangs must not make the command overrun its timeout by more than a second.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(time.Second))
		defer cancel()
	}
	for pause := firstStatusPause; ; pause = min(pause+pause/4, lastStatusPause) {
		p, err := a.readStatus(ctx, names)
		if errors.Is(err, context.DeadlineExceeded) {
			return p, &client.ConnectionError{Err: fmt.Errorf("no answer within %v", timeout)}
		}
		left := time.Until(deadline)
		failed := err != nil && !isUnreachable(err)
		if p.Status.Status == client.StateOK || left <= 0 || failed {
			return p, err
		}
		time.Sleep(min(pause, left))
	}
}

// isUnreachable reports whether an error means that the daemon could not be reached.
func isUnreachable(err error) bool {
	_, ok := errors.AsType[*client.ConnectionError](err)
	return ok
}

// watchStatus shows the status each time that it changes, until an interrupt. A terminal is redrawn in
// place. Otherwise each version is printed after the last.
func (a *app) watchStatus(ctx context.Context, names []string) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	var shown string
	for {
		p, err := a.readPage(ctx, names, 0)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		latest, _ := json.Marshal(p)
		if string(latest) != shown {
			switch {
			case a.format == formatText && isTerminal(a.stdout):
				a.printf("%s", clearScreen)
			case a.format == formatYAML:
				a.println("---")
			case a.format == formatText && shown != "":
				a.println("")
			}
			if err := errors.Join(a.printStatus(p), a.out.Flush()); err != nil {
				return err
			}
			shown = string(latest)
		}
		select {
		case <-time.After(lastStatusPause):
		case <-ctx.Done():
		}
	}
}

func (a *app) printStatus(p statusPage) error {
	switch {
	case a.format != formatText:
		return a.printData(p)
	case p.Service != nil:
		a.printPage(p)
	default:
		a.println(a.colouredState(string(p.Status.Status)))
		a.printReasons(p.Reasons, true)
		if p.Note != "" {
			// Scripts compare stdout with "ok".
			a.printStderr("note: " + escape(p.Note))
		}
	}
	return nil
}
