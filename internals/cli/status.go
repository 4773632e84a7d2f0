package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/sorting"
)

// The daemon derives its status on request, so there is nothing to long-poll.
// A wait asks often at first, then less and less.
const (
	firstStatusPause = 10 * time.Millisecond
	lastStatusPause  = 250 * time.Millisecond
)

var statusCommand = command{
	name:    "status",
	summary: "Say whether what runs is what the plan says, and if not, why",
	details: `The first line is the worst state of any part. The exit code is 0 only for "ok".

  failed    a service or job ended with an error, and will not be restarted
  degraded  a check is down, or something fails and is being retried
  stopped   an enabled service is not running, by request or --hold
  starting  a service or a check is not ready yet
  stale     a service runs with an old config
  ok        none of these`,
	example: "pebble status --wait 1m",
	setup: func(a *app, flags *flagSet) action {
		wait := flags.duration("wait", "wait up to `DURATION` for \"ok\"")
		watch := flags.Bool("watch", false, "keep showing the status, until interrupted")
		format := flags.format()
		flags.exclusive("wait", "watch")
		return func(ctx context.Context, _ []string) error {
			if *watch {
				return a.watchStatus(ctx, *format)
			}
			status, err := a.awaitOK(ctx, *wait)
			if err != nil {
				return err
			}
			if err := a.printStatus(status, *format); err != nil || status.Status == client.StateOK {
				return err
			}
			return exitCode(1)
		}
	},
}

// awaitOK returns the status once it is ok, or as it is when patience runs out.
// A daemon that is not up yet is waited for too.
func (a *app) awaitOK(ctx context.Context, patience time.Duration) (client.Status, error) {
	deadline := time.Now().Add(patience)
	if patience > 0 {
		defer a.animate(func(frame int) string { return spinner(frame) + ` Waiting for "ok"` })()
		// Not even a daemon that hangs may hold us up for much longer.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(time.Second))
		defer cancel()
	}
	for pause := firstStatusPause; ; pause = min(pause+pause/4, lastStatusPause) {
		status, err := a.client.Status(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return status, &client.ConnectionError{Err: fmt.Errorf("no answer within %v", patience)}
		}
		left := time.Until(deadline)
		if status.Status == client.StateOK || left <= 0 || err != nil && !isUnreachable(err) {
			return status, err
		}
		time.Sleep(min(pause, left))
	}
}

func isUnreachable(err error) bool {
	_, ok := errors.AsType[*client.ConnectionError](err)
	return ok
}

// watchStatus shows the status each time that it changes: in place on a
// terminal, and otherwise one after another.
func (a *app) watchStatus(ctx context.Context, format format) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	var shown string
	for {
		status, err := a.client.Status(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		if latest := fmt.Sprint(status); latest != shown {
			switch {
			case format == formatText && isTerminal(a.stdout):
				a.printf("%s", clearScreen)
			case format == formatYAML:
				a.println("---")
			case format == formatText && shown != "":
				a.println("")
			}
			if err := errors.Join(a.printStatus(status, format), a.out.Flush()); err != nil {
				return err
			}
			shown = latest
		}
		select {
		case <-time.After(lastStatusPause):
		case <-ctx.Done():
		}
	}
}

func (a *app) printStatus(status client.Status, format format) error {
	if format != formatText {
		return a.printData(format, status)
	}
	a.println(a.paint(status.Status, escape(string(status.Status))))
	width := 0
	for _, reason := range status.Reasons {
		width = max(width, utf8.RuneCountInString(escape(reason.Name)))
	}
	for _, reason := range byPart(status.Reasons) {
		text := strings.TrimRight(reason.Message, "\n")
		if reason.Hint != "" {
			text += "\n" + reason.Hint
		}
		name := a.paint(reason.Status, fmt.Sprintf("%-*s", width, escape(reason.Name)))
		a.printf("%s  %s\n", name, strings.ReplaceAll(escapeLines(text), "\n", "\n"+strings.Repeat(" ", width+2)))
	}
	return nil
}

// byPart moves each reason up beside the first, and worst, about the same part.
func byPart(reasons []client.StatusReason) []client.StatusReason {
	first := make(map[string]int)
	for i, reason := range slices.Backward(reasons) {
		first[reason.Name] = i
	}
	return sorting.By(slices.Clone(reasons), func(a, b client.StatusReason) int { return first[a.Name] - first[b.Name] })
}

// paint gives text the colour of a state, if stdout takes colour.
func (a *app) paint(state client.State, text string) string {
	if os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !isTerminal(a.stdout) {
		return text
	}
	colour := yellow
	switch state {
	case client.StateOK:
		colour = green
	case client.StateStarting:
		colour = cyan
	case client.StateDegraded, client.StateFailed:
		colour = red
	}
	return colour + text + resetColour
}
