package cli

// This file has the commands that list, start, stop and signal services.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

var servicesCommand = command{
	name: "services", usage: "[SERVICE...]", maxArgs: many, output: withFormatAndTimes,
	summary: "List services and their states",
	details: `Restarts counts the starts after the first. A terminal also shows how many
followed a crash or a failed check, and under each service what is amiss and
what comes next. Piped, Notes says that in short.

` + patternHelp,
	example: "pebble services web db",
	run: func(ctx context.Context, a *app, names []string) error {
		services, err := a.findServices(ctx, names)
		switch {
		case err != nil:
			return err
		case a.format != formatText:
			byName := make(map[string]client.ServiceInfo, len(services))
			for _, service := range services {
				byName[service.Name] = service
			}
			return a.printData(map[string]any{"services": byName})
		case len(services) == 0 && len(names) == 0:
			a.printStderr("Plan has no services.")
		case len(services) == 0:
			a.printStderr("No matching services.")
		case a.screenWidth() > 0:
			a.showServices(ctx, services)
		default:
			t := a.newTable("Service", "Startup", "Current", "Since", "Restarts", "Notes")
			for _, s := range services {
				t.row(s.Name, string(s.Startup), string(s.Current), a.when(s.CurrentSince),
					optional(s.Restarts), strings.Join(s.Notes, "; "))
			}
			t.print()
		}
		return nil
	},
}

// findServices returns the services that args name or match, and remarks on each argument that finds none.
func (a *app) findServices(ctx context.Context, args []string) ([]client.ServiceInfo, error) {
	if !slices.ContainsFunc(args, looksLikePattern) {
		services, err := a.client.Services(ctx, args...)
		if err == nil && !allFound(args, len(services)) {
			a.reportUnknown(ctx, serviceArg, args)
		}
		return services, err
	}
	expanded, err := a.expandPatterns(ctx, args)
	if err != nil {
		return nil, err
	}
	// The listing is filtered here, because thousands of names would not fit in the URL of another request.
	wanted := make(map[string]bool)
	for _, name := range expanded.names {
		wanted[name] = true
	}
	plain := filtered(args, func(arg string) bool { return !slices.Contains(a.matchedPatterns, arg) })
	// The daemon would have split these arguments at commas.
	for name := range strings.SplitSeq(strings.Join(plain, ","), ",") {
		wanted[strings.TrimSpace(name)] = true
	}
	a.reportUnknown(ctx, serviceArg, plain)
	var found []client.ServiceInfo
	for _, service := range expanded.services {
		if wanted[service.Name] {
			found = append(found, service)
		}
	}
	return found, nil
}

// showServices is the listing for a terminal. Under each service it puts what the daemon's status says is
// wrong with that service (its reasons) or, if it has none, its notes and what comes next.
func (a *app) showServices(ctx context.Context, services []client.ServiceInfo) {
	reasons := a.footerReasons(ctx)
	troubles := make(map[string][]string)
	for _, r := range causesFirst(reasons) {
		text := reasonText(r, false)
		// The reason of a stopped service already says that it is stopped, so it needs no label.
		if r.Status != client.StateStopped {
			text = a.colouredState(string(r.Status)) + ": " + text
		}
		troubles[r.Service] = append(troubles[r.Service], text)
	}
	t := a.newTable("Service", "Startup", "Current", "Since", "Restarts")
	for _, s := range services {
		t.row(s.Name, string(s.Startup), string(s.Current), a.when(s.CurrentSince), restartCount(s))
		if len(troubles[s.Name]) > 0 {
			t.under(troubles[s.Name]...)
		} else {
			t.under(escape(strings.Trim(strings.Join(append(s.Notes, s.Next), "; "), "; ")))
		}
	}
	t.print()
	// The services' reasons are shown above, so the footer has only the daemon's own.
	a.printFooter(reasons, func(client.StatusReason) bool { return false })
}

// restartCount formats a service's restarts with how many of them followed a crash, such as "3 (1 crash)".
// The others were requested, or followed a change of config.
func restartCount(s client.ServiceInfo) string {
	switch {
	case s.Restarts == nil || s.Crashes == nil || *s.Restarts == 0:
		return optional(s.Restarts)
	case *s.Crashes == 0:
		return fmt.Sprintf("%d (no crash)", *s.Restarts)
	}
	return fmt.Sprintf("%d (%s)", *s.Restarts, phrase.Count(*s.Crashes, "crash", "crashes"))
}

var startCommand = command{
	name: "start", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Start services, and those that they require",
	details: `A service that is running is left alone, even if its config is old: "pebble
replan" restarts those.

` + patternHelp,
	example: "pebble start web",
	setup:   func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Start) },
}

var stopCommand = command{
	name: "stop", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Stop services, and those that require them",
	details: patternHelp,
	example: "pebble stop web",
	setup:   func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Stop) },
}

var restartCommand = command{
	name: "restart", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Stop services, then start them with the current plan",
	details: patternHelp,
	example: "pebble restart web",
	setup:   func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Restart) },
}

var reloadCommand = command{
	name: "reload", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Have running services read their files again",
	details: `Each needs a reload-signal or a reload-command. Its preflight runs first, and
one whose config needs a restart is left as it is.

` + patternHelp,
	example: "pebble reload nginx",
	setup:   func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Reload) },
}

// changeServices returns the action of start, stop, restart or reload. request is the client's method for
// it.
func (a *app) changeServices(
	flags *flagSet, request func(*client.Client, context.Context, ...string) (string, error),
) action {
	noWait := flags.noWait()
	return func(ctx context.Context, args []string) error {
		expanded, err := a.expandPatterns(ctx, args)
		if err != nil {
			return err
		}
		if len(expanded.unmatched) > 0 {
			return fmt.Errorf("no service matches %s", phrase.Join(mapped(expanded.unmatched, strconv.Quote), "or"))
		}
		names := expanded.names
		begin := func(ctx context.Context) (string, error) { return request(a.client, ctx, names...) }
		return a.runChange(ctx, *noWait, begin, names...)
	}
}

var autostartCommand = command{
	name: "autostart", maxArgs: 1, hidden: true,
	summary: "Start the services that are enabled",
	example: "pebble autostart",
	setup: func(a *app, flags *flagSet) action {
		noWait := flags.noWait()
		return func(ctx context.Context, surplus []string) error {
			a.reportIgnoredArgs(surplus)
			return a.runChange(ctx, *noWait, a.client.Autostart)
		}
	},
}

// reportIgnoredArgs tells the user that surplus arguments have no effect. Upstream Pebble accepts them
// for a few commands, so refusing them could break a script.
func (a *app) reportIgnoredArgs(surplus []string) {
	for _, arg := range surplus {
		a.printStderr(fmt.Sprintf("Ignoring the argument %q.", arg))
	}
}

var signalCommand = command{
	name: "signal", usage: "SIGNAL SERVICE...", minArgs: 2, maxArgs: many,
	summary: "Send a signal to the main process of services",
	details: "SIGNAL is a name in upper case, with or without its SIG.",
	example: "pebble signal HUP nginx",
	run: func(ctx context.Context, a *app, args []string) error {
		name := args[0]
		// The second test refuses a name with no letters, such as a signal's number.
		if name != strings.ToUpper(name) || name == strings.ToLower(name) {
			return errors.New("signal must be a name in uppercase, such as HUP")
		}
		return a.client.Signal(ctx, "SIG"+strings.TrimPrefix(name, "SIG"), args[1:]...)
	},
}
