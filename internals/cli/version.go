package cli

import (
	"context"

	"github.com/pebble/pebble/internals/version"
)

var versionCommand = command{
	name: "version", output: withFormat,
	summary: "Show the versions of the client and the daemon",
	details: `The part before the "+" is the release of upstream Pebble that this program
stands in for. The part after it is this program's own.`,
	example: "pebble version --client",
	setup: func(a *app, flags *flagSet) action {
		clientOnly := flags.Bool("client", false, "show only the client's, and ask no daemon")
		return func(ctx context.Context, _ []string) error {
			versions := struct {
				Client string `json:"client"`
				Server string `json:"server,omitempty"`
			}{Client: version.String()}
			if !*clientOnly {
				// In text format, a daemon that does not answer is no error: its version is shown as "-".
				info, err := a.client.SystemInfo(ctx)
				if err != nil && a.format != formatText {
					return err
				}
				versions.Server = info.Version
			}
			switch {
			case a.format != formatText:
				return a.printData(versions)
			case *clientOnly:
				a.println(versions.Client)
				return nil
			}
			t := a.newTable()
			t.row("client", versions.Client)
			t.row("server", versions.Server)
			t.print()
			return nil
		}
	},
}
