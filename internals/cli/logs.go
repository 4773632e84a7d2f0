package cli

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
)

var logsCommand = command{
	name: "logs", usage: "[SERVICE...]", maxArgs: many,
	summary:   "Show the output of services",
	details:   "The lines of all the chosen services are merged, oldest first.",
	example:   "pebble logs -f -n 100 web",
	completes: []argKind{serviceArg},
	setup: func(a *app, flags *flagSet) action {
		filter, format := client.LogFilter{N: 30}, formatText
		value(flags, &filter.N, "lines", "n", "show the last `N` lines, or \"all\" (default 30)", parseLineCount)
		flags.BoolVarP(&filter.Follow, "follow", "f", false, "go on showing new lines, until interrupted")
		choice(flags, &format, "format", "print in this `FORMAT`", formatText, formatJSON)
		return func(ctx context.Context, services []string) error {
			filter.Services = services
			if filter.Follow {
				var stop context.CancelFunc
				ctx, stop = interruptible(ctx)
				defer stop()
			}
			err := a.printLogs(ctx, filter, format)
			if ctx.Err() != nil {
				return nil // an interrupt is how a follow is meant to end
			}
			return err
		}
	},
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

func (a *app) printLogs(ctx context.Context, filter client.LogFilter, format format) error {
	onTerminal := isTerminal(a.stdout)
	for entry, err := range a.client.Logs(ctx, filter) {
		switch {
		case err != nil:
			return err
		case format == formatJSON:
			if err := a.printData(format, entry); err != nil {
				return err
			}
		default:
			if onTerminal {
				entry.Message = keepOnlyColour(entry.Message)
			}
			a.printf("%s [%s] %s\n", entry.Time.Format(logTimeLayout), escape(entry.Service), entry.Message)
		}
		if filter.Follow {
			if err := a.out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepOnlyColour lets a service colour its line on a terminal, but not move
// the cursor to forge another.
func keepOnlyColour(message string) string {
	const introducer = "\x1b["
	pieces := strings.Split(strings.TrimSuffix(message, "\r"), introducer)
	safe, reset := escapeLines(pieces[0]), ""
	for _, piece := range pieces[1:] {
		if strings.HasPrefix(strings.TrimLeft(piece, "0123456789;:"), "m") {
			safe, reset = safe+introducer+escapeLines(piece), resetColour
		} else {
			safe += escapeLines(introducer + piece)
		}
	}
	return safe + reset
}
