package cli

import (
	"context"
	"errors"
	"time"
)

// cursors mark how far this user has read one daemon's notices and warnings. A listing records the time of
// its last item as "listed". "pebble okay" copies that time to "okayed", and later listings begin after it.
type cursors struct {
	NoticesListed  time.Time `json:"notices-last-listed"`
	NoticesOkayed  time.Time `json:"notices-last-okayed"`
	WarningsListed time.Time `json:"warnings-last-listed"`
	WarningsOkayed time.Time `json:"warnings-last-okayed"`
}

// loadCursors reads the cursors, and only warns if that fails. The worst result is that old notices are
// shown again.
func (a *app) loadCursors() cursors {
	latest, err := readCursors()
	a.warn(err)
	return latest
}

// markListed records a listing for "pebble okay". The listing itself has succeeded, so a failure here is
// only a warning.
func (a *app) markListed(edit func(*cursors)) { a.warn(updateCursors(edit)) }

// remindOfWarnings says that the daemon has warnings which this user has not listed. It does so only if
// stderr is a terminal, so that scripts never see the reminder.
func (a *app) remindOfWarnings() {
	latest := a.client.LatestWarning()
	if latest.IsZero() || !isTerminal(a.stderr) {
		return
	}
	// If the cursors cannot be read, they are zero, as if no warning had been listed.
	seen, _ := readCursors()
	if latest.After(seen.WarningsListed) {
		a.printStderr("WARNING: There are new warnings. See 'pebble warnings'.")
	}
}

// nothingListed returns the error for "pebble okay" when no listing is on record. If the cursors cannot be
// saved, that is the real cause, and its error is returned in place of message.
func nothingListed(message string) error {
	if err := updateCursors(func(*cursors) {}); err != nil {
		return err
	}
	return errors.New(message)
}

var okayCommand = command{
	name: "okay", local: true,
	summary: "Acknowledge the notices and warnings that were last listed",
	details: "They are left out of your later listings, until they occur again.",
	example: "pebble warnings && pebble okay --warnings",
	setup: func(a *app, flags *flagSet) action {
		onlyWarnings := flags.Bool("warnings", false, "acknowledge only the warnings")
		return func(context.Context, []string) error {
			listed := a.loadCursors()
			switch {
			case listed.WarningsListed.IsZero() && *onlyWarnings:
				return nothingListed(`no warnings have been listed: try "pebble warnings"`)
			case listed.WarningsListed.IsZero() && listed.NoticesListed.IsZero():
				return nothingListed(
					`no notices or warnings have been listed: try "pebble notices" or "pebble warnings"`)
			}
			return updateCursors(func(c *cursors) {
				c.WarningsOkayed = c.WarningsListed
				if !*onlyWarnings {
					c.NoticesOkayed = c.NoticesListed
				}
			})
		}
	},
}
