package cli

import (
	"context"
	"slices"
	"strconv"

	"github.com/pebble/pebble/client"
)

var portsCommand = command{
	name: "ports", usage: "[SERVICE...]", maxArgs: many, output: withFormat,
	summary: "List the ports that services declare, and those that they hold",
	details: `  listening   declared, and the service holds it
  closed      declared, but the service does not hold it
  undeclared  held, but not in the plan
  unknown     the daemon may not see the service's sockets`,
	example: "pebble ports",
	run: func(ctx context.Context, a *app, services []string) error {
		ports, err := a.client.Ports(ctx)
		if err != nil {
			return err
		}
		a.reportUnknown(ctx, serviceArg, services)
		if len(services) > 0 {
			ports = slices.DeleteFunc(ports, func(p client.PortInfo) bool {
				return !slices.Contains(services, p.Service)
			})
		}
		return printList(a, "ports", ports, "No ports.", func() {
			t := a.newTable("Service", "Name", "Protocol", "Port", "Host", "State")
			for _, p := range ports {
				t.row(p.Service, p.Name, string(p.Protocol), portNumbers(p), p.Host, string(p.State))
			}
			t.print()
		})
	},
}

// portNumbers formats a port, or a range such as "10000-10100".
func portNumbers(p client.PortInfo) string {
	if p.EndPort > p.Port {
		return strconv.Itoa(p.Port) + "-" + strconv.Itoa(p.EndPort)
	}
	return strconv.Itoa(p.Port)
}
