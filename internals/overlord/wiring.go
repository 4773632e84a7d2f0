package overlord

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// serviceChanged passes news of a service to each manager that follows services.
func (o *Overlord) serviceChanged(before, after supervise.View) {
	if after.Config != before.Config {
		o.checkPorts.serviceRuns(after.Name, after.Config, o.Checks)
	}
	o.Checks.ServiceChanged(after)
	o.notifier.ServiceChanged(after)
}

func (o *Overlord) groupChanged(g supervise.GroupChanged) {
	o.groups.update(g.Config, g.Group, g.Empty)
	o.Ports.GroupChanged(g.Config.Name, g.Group, g.Empty)
}

// setLogLimits sizes the services' log buffers, if the new plan may have changed one.
func (o *Overlord) setLogLimits(p, old *plan.Plan) {
	hasLimit := func(config *plan.Config) bool { return config != nil && config.LogBuffer > 0 }
	if !slices.ContainsFunc(p.ChangedSince(old), func(name string) bool {
		return hasLimit(p.Configs[name]) || hasLimit(old.Configs[name])
	}) {
		return
	}
	limits := make(map[string]int)
	for name, config := range p.Configs {
		if hasLimit(config) {
			limits[name] = config.LogBuffer
		}
	}
	o.Logs.SetLimits(limits)
}

// prober is how the manager of services sees checks and ports.
type prober struct{ *Overlord }

func (p prober) Passes(ctx context.Context, check string) error { return p.Checks.Passes(ctx, check) }

func (p prober) PortHolders() map[string]bool { return p.Ports.Holders() }

func (p prober) MayHold(services []string, port plan.Port) bool {
	return p.Ports.MayHold(services, port)
}

func (p prober) Listens(ctx context.Context, service string, port plan.Port) error {
	if port.Protocol == plan.UDP {
		return p.Ports.Bound(port)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	address := net.JoinHostPort(port.DialHost(), port.Numbers())
	err := checkstate.Connect(ctx, address)
	if err != nil {
		if finding := p.Ports.Diagnose(service, address); finding != "" {
			return fmt.Errorf("service %q %s", service, finding)
		}
	}
	return err
}
