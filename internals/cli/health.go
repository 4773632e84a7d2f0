package cli

import (
	"context"

	"github.com/pebble/pebble/client"
)

var healthCommand = command{
	name: "health", usage: "[CHECK...]", maxArgs: many,
	summary: "Say whether any health check is down",
	details: `This prints "healthy" and exits 0, or "unhealthy" and exits 1. As JSON or YAML
it exits 0 either way. The level "ready" takes in the "alive" checks too.`,
	example:   "pebble health --level alive",
	completes: []argKind{checkArg},
	setup: func(a *app, flags *flagSet) action {
		var filter client.CheckFilter
		flags.level(&filter.Level)
		format := flags.format()
		return func(ctx context.Context, names []string) error {
			filter.Names = names
			healthy, err := a.client.Healthy(ctx, filter)
			if err == nil {
				a.remarkUnknown(ctx, checkArg, names)
			}
			switch {
			case err != nil:
				return err
			case *format != formatText:
				return a.printData(*format, client.Health{Healthy: healthy})
			case !healthy:
				a.println("unhealthy")
				return exitCode(1)
			}
			a.println("healthy")
			return nil
		}
	},
}
