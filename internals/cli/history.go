package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

var historyCommand = command{
	name: "history", usage: "[SERVICE...]", maxArgs: many, output: withFormatAndTimes,
	summary: "Show when services started, stopped and exited, and why",
	details: `Events are listed oldest first, and outlive the daemon. Under an exit that
nobody asked for are the last lines that the service wrote. On a terminal, a
crash loop is folded into its last round, with a count.`,
	example: "pebble history web",
	run: func(ctx context.Context, a *app, services []string) error {
		history, err := a.client.History(ctx, services...)
		if err != nil {
			return err
		}
		// A service that has left the plan may still have a history, so only names with no history can be
		// unknown.
		a.reportUnknown(ctx, serviceArg, slices.DeleteFunc(slices.Clone(services), func(name string) bool {
			return slices.ContainsFunc(history, func(e client.HistoryEntry) bool { return e.Service == name })
		}))
		return printList(a, "history", history, "No history.", func() {
			a.printHistory(history)
			a.printFooter(a.footerReasons(ctx), aboutServices(services))
		})
	},
}

func (a *app) printHistory(history []client.HistoryEntry) {
	t := a.newTable("Time", "Service", "Event", "Reason")
	if a.screenWidth() > 0 {
		for _, e := range fold(history) {
			t.add(a.whenPrecisely(e.Time), escape(phrase.Copy(e.Service, e.Replica)), a.eventCell(e), a.reasonCell(e))
			t.under(quote(e.Output))
		}
	} else {
		for _, e := range history {
			t.row(a.when(e.Time), phrase.Copy(e.Service, e.Replica), string(e.Event), e.Reason)
			for line := range strings.Lines(e.Output) {
				t.row(" ", " ", " ", quoteMark+strings.TrimRight(line, "\r\n"))
			}
		}
	}
	t.print()
}

// foldedEntry is a history entry that also stands for earlier entries with the same event and reason.
type foldedEntry struct {
	client.HistoryEntry
	// times is how many entries it stands for, and first is the time of the earliest.
	times int
	first time.Time
}

// eventCell is the entry's event with its count, escaped and coloured for a terminal.
func (a *app) eventCell(e foldedEntry) string {
	text := escape(string(e.Event))
	if e.times > 1 {
		text += fmt.Sprintf(" ×%d", e.times)
	}
	return a.paint(string(e.Event), text)
}

// reasonCell is the entry's reason in its concise wording, if it has one, escaped for a terminal.
func (a *app) reasonCell(e foldedEntry) string {
	reason := cmp.Or(e.Summary, e.Reason)
	if e.Next != "" {
		reason += "; " + e.Next
	}
	if e.times > 1 {
		reason += fmt.Sprintf("; %d times since %s", e.times, a.timeOfDayIfToday(e.first))
	}
	return cmp.Or(escape(reason), "-")
}

// fold shortens a history by keeping only the last round of each restart loop, with counts. Only exits and
// the daemon's automatic starts and stops are folded. Any other event, such as a requested restart, ends
// that service's loop, so entries are never folded across it.
func fold(history []client.HistoryEntry) []foldedEntry {
	folded := make([]foldedEntry, len(history))
	// rounds has, for each service, the latest entry of each kind of event in its current loop.
	rounds := make(map[string][]*foldedEntry)
	for i, entry := range history {
		e := &folded[i]
		name := phrase.Copy(entry.Service, entry.Replica)
		round := rounds[name]
		*e = foldedEntry{entry, 1, entry.Time}
		if e.Event != client.EventExit && !e.Automatic {
			delete(rounds, name)
			continue
		}
		j := slices.IndexFunc(round, func(old *foldedEntry) bool { return old.Event == e.Event })
		if j >= 0 {
			old := round[j]
			if old.Reason == e.Reason {
				e.times = old.times + 1
				e.first = old.first
				// A count of zero marks the older entry for removal below.
				old.times = 0
			}
			round = slices.Delete(round, j, j+1)
		}
		rounds[name] = append(round, e)
	}
	return slices.DeleteFunc(folded, func(e foldedEntry) bool { return e.times == 0 })
}
