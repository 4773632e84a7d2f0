package cli

import (
	"context"
	"slices"
	"strconv"

	"github.com/pebble/pebble/client"
)

var portsCommand = command{
	name: "ports", usage: "[SERVICE...]", maxArgs: many,
	summary: "List the ports that services declare, and those that they hold",
	details: `  listening   declared, and the service holds it
  closed      declared, but the service does not hold it
  undeclared  held, but not in the plan
  unknown     the daemon may not see the service's sockets`,
	example:   "pebble ports",
	completes: []argKind{serviceArg},
	setup: func(a *app, flags *flagSet) action {
		format := flags.format()
		return func(ctx context.Context, services []string) error {
			ports, err := a.client.Ports(ctx)
			if len(services) > 0 {
				ports = slices.DeleteFunc(ports, func(p client.PortInfo) bool { return !slices.Contains(services, p.Service) })
			}
			switch {
			case err != nil:
				return err
			case *format != formatText:
				return printList(a, *format, "ports", ports)
			case len(ports) == 0:
				a.remark("No ports.")
				return nil
			}
			t := a.newTable("Service", "Name", "Protocol", "Port", "Host", "State")
			for _, p := range ports {
				number := strconv.Itoa(p.Port)
				if p.EndPort > p.Port {
					number += "-" + strconv.Itoa(p.EndPort)
				}
				t.row(p.Service, p.Name, string(p.Protocol), number, p.Host, string(p.State))
			}
			return t.flush()
		}
	},
}
