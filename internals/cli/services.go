package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pebble/pebble/client"
)

var servicesCommand = command{
	name: "services", usage: "[SERVICE...]", maxArgs: many,
	summary: "List services and their states",
	details: `Restarts counts the starts after the first. Notes says what is amiss, such as a
process that runs with an old config.`,
	example:   "pebble services web db",
	completes: []argKind{serviceArg},
	setup: func(a *app, flags *flagSet) action {
		format, times := flags.format(), flags.timeStyle()
		return func(ctx context.Context, names []string) error {
			services, err := a.client.Services(ctx, names...)
			switch {
			case err != nil:
				return err
			case *format != formatText:
				byName := make(map[string]client.ServiceInfo, len(services))
				for _, service := range services {
					byName[service.Name] = service
				}
				return a.printData(*format, map[string]any{"services": byName})
			case len(services) == 0 && len(names) == 0:
				a.remark("Plan has no services.")
				return nil
			case len(services) == 0:
				a.remark("No matching services.")
				return nil
			}
			t := a.newTable("Service", "Startup", "Current", "Since", "Restarts", "Notes")
			for _, s := range services {
				t.row(s.Name, string(s.Startup), string(s.Current), times.format(s.CurrentSince),
					optional(s.Restarts), strings.Join(s.Notes, "; "))
			}
			return t.flush()
		}
	},
}

var startCommand = command{
	name: "start", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Start services, and those that they require",
	details: `A service that is running is left alone, even if its config is old: "pebble
replan" restarts those.`,
	example:   "pebble start web",
	completes: []argKind{serviceArg},
	setup:     func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Start) },
}

var stopCommand = command{
	name: "stop", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary:   "Stop services, and those that require them",
	example:   "pebble stop web",
	completes: []argKind{serviceArg},
	setup:     func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Stop) },
}

var restartCommand = command{
	name: "restart", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary:   "Stop services, then start them with the current plan",
	example:   "pebble restart web",
	completes: []argKind{serviceArg},
	setup:     func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Restart) },
}

var reloadCommand = command{
	name: "reload", usage: "SERVICE...", minArgs: 1, maxArgs: many,
	summary: "Have running services read their files again",
	details: `Each needs a reload-signal or a reload-command. Its preflight runs first, and
one whose config needs a restart is left as it is.`,
	example:   "pebble reload nginx",
	completes: []argKind{serviceArg},
	setup:     func(a *app, flags *flagSet) action { return a.changeServices(flags, (*client.Client).Reload) },
}

func (a *app) changeServices(flags *flagSet, begin func(*client.Client, context.Context, ...string) (string, error)) action {
	change := flags.change()
	return func(ctx context.Context, names []string) error {
		return a.follow(ctx, change, func(ctx context.Context) (string, error) { return begin(a.client, ctx, names...) })
	}
}

var autostartCommand = command{
	name: "autostart", maxArgs: 1, hidden: true,
	summary: "Start the services that are enabled",
	example: "pebble autostart",
	setup: func(a *app, flags *flagSet) action {
		change := flags.change()
		return func(ctx context.Context, surplus []string) error {
			a.ignore(surplus)
			return a.follow(ctx, change, a.client.Autostart)
		}
	},
}

// ignore points out arguments that mean nothing. Upstream lets a few commands
// have them, so refusing them could break a script.
func (a *app) ignore(surplus []string) {
	for _, arg := range surplus {
		a.remark(fmt.Sprintf("Ignoring the argument %q.", arg))
	}
}

var signalCommand = command{
	name: "signal", usage: "SIGNAL SERVICE...", minArgs: 2, maxArgs: many,
	summary:   "Send a signal to the main process of services",
	details:   "SIGNAL is a name in upper case, with or without its SIG.",
	example:   "pebble signal HUP nginx",
	completes: []argKind{signalArg, serviceArg},
	setup: func(a *app, _ *flagSet) action {
		return func(ctx context.Context, args []string) error {
			name := args[0]
			if name != strings.ToUpper(name) || name == strings.ToLower(name) {
				return errors.New("signal must be a name in uppercase, such as HUP")
			}
			return a.client.Signal(ctx, "SIG"+strings.TrimPrefix(name, "SIG"), args[1:]...)
		}
	},
}
