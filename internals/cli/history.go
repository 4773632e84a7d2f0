package cli

import (
	"context"
	"strings"

	"github.com/pebble/pebble/client"
)

var historyCommand = command{
	name: "history", usage: "[SERVICE...]", maxArgs: many,
	summary: "Show when services started, stopped and exited, and why",
	details: `Events are listed oldest first, and outlive the daemon. Under an exit that
nobody asked for are the last lines that the service wrote.`,
	example:   "pebble history web",
	completes: []argKind{serviceArg},
	setup: func(a *app, flags *flagSet) action {
		format, times := flags.format(), flags.timeStyle()
		return func(ctx context.Context, services []string) error {
			history, err := a.client.History(ctx, services...)
			switch {
			case err != nil:
				return err
			case *format != formatText:
				return printList(a, *format, "history", history)
			case len(history) == 0:
				a.remark("No history.")
				return nil
			}
			return a.printHistory(history, times)
		}
	},
}

func (a *app) printHistory(history []client.HistoryEntry, times *timeStyle) error {
	t := a.newTable("Time", "Service", "Event", "Reason")
	for _, entry := range history {
		t.row(times.format(entry.Time), entry.Service, string(entry.Event), entry.Reason)
		for line := range strings.Lines(entry.Output) {
			t.row(" ", " ", " ", "| "+strings.TrimRight(line, "\r\n"))
		}
	}
	return t.flush()
}
