package cli

import (
	"context"
	"fmt"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/takeover"
	"github.com/pebble/pebble/internals/version"
)

var takeoverCommand = command{
	name: "takeover", local: true,
	summary: "Take the place of the upstream daemon that runs this container",
	details: `This program's daemon becomes the one service of the daemon at $PEBBLE_SOCKET,
takes its plan and identities, restarts its services, and answers at its socket.
After a failure the old daemon goes on as before. A second run changes nothing:
the daemon's version changes only with a new container.`,
	example: "pebble takeover",
	setup: func(a *app, flags *flagSet) action {
		force := flags.Bool("force", false, "take over even from a daemon of this program")
		serve := flags.String("serve", "", "be the new daemon at `SOCKET`; only the old one passes this")
		return func(ctx context.Context, _ []string) error {
			if *serve != "" {
				options, err := new(daemonFlags).options()
				if err != nil {
					return err
				}
				return exitWith(takeover.Serve(*serve, options))
			}
			result, err := takeover.Perform(ctx, client.SocketPath(), *force)
			switch {
			case err != nil:
				return fmt.Errorf("cannot take over: %w", err)
			case !result.Already:
				a.printf("Took over: %s answers at %s.\n", escape(result.Version), escape(client.SocketPath()))
			case result.Version == version.String():
				a.printf("Nothing to do: %s answers already.\n", escape(result.Version))
			default:
				a.printf("Nothing to do: %s answers already. This is %s, but the version changes only with a new container.\n", escape(result.Version), version.String())
			}
			return nil
		}
	},
}
