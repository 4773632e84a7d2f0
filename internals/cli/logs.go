package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/servicelog"
)

var logsCommand = command{
	name: "logs", usage: "[SERVICE...]", maxArgs: many,
	summary: "Show the output of services",
	details: `The lines of all the chosen services are merged, oldest first. --since and
--grep search all that is kept, and -n then picks the last of what they find.

` + patternHelp + ` With --follow, a pattern matches only the
services that exist when the command begins.`,
	example: "pebble logs -f -n 100 web",
	setup: func(a *app, flags *flagSet) action {
		filter := client.LogFilter{N: 30}
		valueFlag(flags, &filter.N, "lines", "n", "show the last `N` lines, or \"all\" (default 30)", parseLineCount)
		flags.BoolVarP(&filter.Follow, "follow", "f", false, "go on showing new lines, until interrupted")
		var search servicelog.Query
		valueFlag(flags, &search.Since, "since", "",
			"only lines since `WHEN`, such as 10m or a time in RFC 3339", parseSince)
		valueFlag(flags, &search.Grep, "grep", "", "only lines that match `REGEXP`", regexp.Compile)
		choiceFlag(flags, &a.format, "format", "print in this `FORMAT`", formatText, formatJSON)
		return func(ctx context.Context, services []string) error {
			expanded, err := a.expandPatterns(ctx, services)
			if err != nil {
				return err
			}
			for _, name := range expanded.names {
				// The daemon splits names at commas and trims them, so it would read such a match as other
				// services, or as all of them.
				isMisread := strings.Contains(name, ",") || name != strings.TrimSpace(name)
				if isMisread && !slices.Contains(services, name) {
					return fmt.Errorf("cannot ask for the logs of %q: its name has a comma or an outer space", name)
				}
			}
			filter.Services = expanded.names
			filter.Since = search.Since
			if search.Grep != nil {
				filter.Grep = search.Grep.String()
			}
			isSearch := flags.Changed("since") || flags.Changed("grep")
			if isSearch && !flags.Changed("lines") {
				filter.N = client.AllLogs
			}
			a.reportUnknown(ctx, serviceArg, services)
			if filter.Follow {
				var stop context.CancelFunc
				ctx, stop = interruptible(ctx)
				defer stop()
			}
			err = a.printLogs(ctx, filter, search)
			if ctx.Err() != nil {
				// An interrupt is the normal way to end --follow, so it is no error.
				return nil
			}
			return err
		}
	},
}

// parseSince reads the value of --since, which is a duration before now or a time.
func parseSince(text string) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	since, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return since, errors.New(`it must be a duration such as "10m", or a time such as "2026-01-02T03:04:05Z"`)
	}
	return since, nil
}

func parseLineCount(text string) (int, error) {
	if text == "all" {
		return client.AllLogs, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, errors.New(`it must be a non-negative integer, or "all"`)
	}
	return n, nil
}

func (a *app) printLogs(ctx context.Context, filter client.LogFilter, search servicelog.Query) error {
	onTerminal := isTerminal(a.stdout)
	for entry, err := range a.client.Logs(ctx, filter) {
		switch {
		case err != nil:
			return err
		case search.Omits(servicelog.Entry(entry)):
			// The daemon of Canonical's Pebble (upstream) ignores --since and --grep, so the search
			// is repeated here.
		case a.format == formatJSON:
			if err := a.printData(entry); err != nil {
				return err
			}
		default:
			if onTerminal {
				entry.Message = keepOnlyColour(entry.Message)
			}
			source := escape(phrase.Copy(entry.Service, entry.Replica))
			a.printf("%s [%s] %s\n", entry.Time.Format(logTimeLayout), source, entry.Message)
		}
		if filter.Follow {
			if err := a.out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepOnlyColour escapes a log line for a terminal, but keeps its colour sequences. A service can therefore
// colour its line, but cannot move the cursor to forge another line. The colour is reset at the end of the
// line.
func keepOnlyColour(message string) string {
	const introducer = "\x1b["
	pieces := strings.Split(strings.TrimSuffix(message, "\r"), introducer)
	safe := escapeLines(pieces[0])
	reset := ""
	for _, piece := range pieces[1:] {
		if strings.HasPrefix(strings.TrimLeft(piece, "0123456789;:"), "m") {
			safe += introducer + escapeLines(piece)
			reset = resetColour
		} else {
			safe += escapeLines(introducer + piece)
		}
	}
	return safe + reset
}
