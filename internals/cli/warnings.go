package cli

import (
	"context"

	"github.com/pebble/pebble/client"
)

var warningsCommand = command{
	name:    "warnings",
	summary: "List the failures that no request was waiting for",
	details: `Examples are a restart that cannot run, or a log target that is down.
"pebble okay" acknowledges them.`,
	example: "pebble warnings --all",
	setup: func(a *app, flags *flagSet) action {
		all := flags.Bool("all", false, "include those that have been acknowledged")
		verbose := flags.Bool("verbose", false, "show each warning's times in full")
		choice(flags, new(string), "unicode", "has no effect", "auto", "never", "always")
		flags.Lookup("unicode").Hidden = true
		format, times := flags.format(), flags.timeStyle()
		return func(ctx context.Context, _ []string) error {
			filter := client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}
			if !*all {
				filter.After = a.loadCursors().WarningsOkayed
			}
			warnings, err := a.client.Notices(ctx, filter)
			if err != nil {
				return err
			}
			if len(warnings) > 0 && !*all {
				defer a.markListed(func(c *cursors) { c.WarningsListed = warnings[len(warnings)-1].LastRepeated })
			}
			switch {
			case *format != formatText:
				return printList(a, *format, "warnings", warnings)
			case len(warnings) > 0:
				a.printWarnings(warnings, times, *verbose)
			case filter.After.IsZero():
				a.remark("No warnings.")
			default:
				a.remark("No further warnings.")
			}
			return nil
		}
	},
}

func (a *app) printWarnings(warnings []client.Notice, times *timeStyle, verbose bool) {
	const indent = "  "
	field := func(name, value string) {
		if verbose {
			a.printf("%-17s  %s\n", name+":", value)
		} else {
			a.printf("%s:  %s\n", name, value)
		}
	}
	for i, w := range warnings {
		if i > 0 {
			a.println("---")
		}
		if verbose {
			field("first-occurrence", times.format(w.FirstOccurred))
		}
		field("last-occurrence", times.format(w.LastOccurred))
		if verbose {
			field("last-repeated", times.format(w.LastRepeated))
			field("repeats-after", w.RepeatAfter.String())
			field("expires-after", w.ExpireAfter.String())
		}
		a.println("warning: |")
		breakUp := wrap
		if a.screenWidth() > 0 {
			breakUp = fit
		}
		for _, line := range breakUp(escapeLines(w.Key), lineWidth(a.stdout)-len(indent)) {
			a.println(indent + line)
		}
	}
}
