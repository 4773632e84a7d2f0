package cli

import (
	"context"
	"errors"
	"time"
)

// cursors mark how far this user has read one daemon's notices and warnings.
type cursors struct {
	NoticesListed  time.Time `json:"notices-last-listed"`
	NoticesOkayed  time.Time `json:"notices-last-okayed"`
	WarningsListed time.Time `json:"warnings-last-listed"`
	WarningsOkayed time.Time `json:"warnings-last-okayed"`
}

// loadCursors never fails: at worst, old notices are shown again.
func (a *app) loadCursors() cursors {
	latest, err := readCursors()
	a.warn(err)
	return latest
}

// markListed records a listing for "pebble okay". The listing itself has
// succeeded, so a failure here is only remarked on.
func (a *app) markListed(edit func(*cursors)) { a.warn(updateCursors(edit)) }

// remindOfWarnings tells a person, never a script, of warnings not yet listed.
func (a *app) remindOfWarnings() {
	latest := a.client.LatestWarning()
	if latest.IsZero() || !isTerminal(a.stderr) {
		return
	}
	seen, _ := readCursors() // then nothing has been listed
	if latest.After(seen.WarningsListed) {
		a.remark("WARNING: There are new warnings. See 'pebble warnings'.")
	}
}

// nothingListed returns an error with that message, unless the real cause is that no listing can be recorded.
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
			switch listed := a.loadCursors(); {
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
