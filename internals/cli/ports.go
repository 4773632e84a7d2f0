package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
)

var portsCommand = command{
	name: "ports", usage: "[SERVICE...]", maxArgs: many, output: withFormat,
	summary: "List the ports that services declare, and those that they hold",
	details: `  listening   declared, and the service holds it
  closed      declared, but the service does not hold it
  undeclared  held, but not in the plan
  unknown     the daemon may not see the service's sockets

A port under "proxy" also shows each process's private port, and how many
requests or connections it has open.`,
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
			a.printPorts(ports)
		})
	},
}

func (a *app) printPorts(ports []client.PortInfo) {
	columns := []string{"Service", "Name", "Protocol", "Port", "Host", "State"}
	// A script may take the state from the last column, so the further one is there only for those who use "proxy".
	if slices.ContainsFunc(ports, func(p client.PortInfo) bool { return p.Proxy != nil }) {
		columns = append(columns, "Proxy")
	}
	t := a.newTable(columns...)
	for _, p := range ports {
		row := []string{
			p.Service, p.Name, string(p.Protocol), portNumbers(p), p.Host, string(p.State), describeProxy(p.Proxy),
		}
		t.row(row[:len(columns)]...)
	}
	t.print()
}

// describeProxy says where a port's clients go, such as "http to 21417 (serving, 3 open)". It returns "" for nil.
func describeProxy(proxy *client.ProxyInfo) string {
	if proxy == nil {
		return ""
	}
	processes := mapped(proxy.Processes, func(p client.ProxiedProcess) string {
		if p.Replica != nil {
			return fmt.Sprintf("%d (copy %d, %s, %d open)", p.PrivatePort, *p.Replica, p.State, p.Open)
		}
		return fmt.Sprintf("%d (%s, %d open)", p.PrivatePort, p.State, p.Open)
	})
	text := fmt.Sprintf("%s to %s", proxy.Mode, cmp.Or(strings.Join(processes, ", "), "no process"))
	if proxy.Waiting > 0 {
		text += fmt.Sprintf("; %d waiting", proxy.Waiting)
	}
	return text
}

// portNumbers formats a port, or a range such as "10000-10100".
func portNumbers(p client.PortInfo) string {
	if p.EndPort > p.Port {
		return strconv.Itoa(p.Port) + "-" + strconv.Itoa(p.EndPort)
	}
	return strconv.Itoa(p.Port)
}
