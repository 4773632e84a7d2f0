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
			if err == nil && len(services) > 0 {
				a.remarkUnknown(ctx, serviceArg, services)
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
				t.row(p.Service, p.Name, string(p.Protocol), portNumbers(p), p.Host, string(p.State))
			}
			return t.flush()
		}
	},
}

func portNumbers(p client.PortInfo) string {
	if p.EndPort > p.Port {
		return strconv.Itoa(p.Port) + "-" + strconv.Itoa(p.EndPort)
	}
	return strconv.Itoa(p.Port)
}
