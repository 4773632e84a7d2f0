package supervise

import (
	"cmp"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// A failed probe has two wordings. The log, task errors and a history entry's Reason have Go's own text,
// which upstream's clients match. The status and a history entry's Summary have the concise text, which is
// for people. Each concise method here returns a copy of its value that prints the concise text.

func (c cause) concise() cause {
	c.detail = cmp.Or(c.conciseDetail, c.detail)
	return c
}

func (o outcome) concise() outcome {
	if o.cause != nil {
		o.cause = new(o.cause.concise())
	}
	return o
}

func (r rejection) concise() *rejection {
	r.err = cmp.Or(r.conciseErr, r.err)
	return &r
}

// awaitedConcisely is awaited, as the status shows it.
func (p *proc) awaitedConcisely() string {
	return p.awaitedWith(func(err error) string { return phrase.Concise(err, p.service.name) })
}

// maxSummary bounds the Summary of a history entry, in bytes, as the history bounds its Reason.
const maxSummary = 2048

// account is what a history entry says about its event.
type account struct {
	// reason says what happened. summary says the same concisely, and may be empty if that is no different.
	reason, summary string
	// next says what the daemon will do about it, or is empty.
	next string
	// automatic is true for a start or a stop that is part of a restart loop or a schedule.
	automatic bool
}

func (s *service) historyEntry(event client.HistoryEvent, a account, output Output) client.HistoryEntry {
	entry := client.HistoryEntry{
		Service: s.name, Event: event, Reason: a.reason, Next: a.next, Automatic: a.automatic,
		Output: output.last(quotedLines), Replica: s.number(),
	}
	if a.next != "" {
		entry.Reason += "; " + a.next
	}
	if summary := cmp.Or(a.summary, a.reason); summary != entry.Reason {
		entry.Summary = phrase.Abridge(summary, maxSummary)
	}
	return entry
}
