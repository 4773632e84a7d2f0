package overlord

// This file has the callbacks and adapters through which one manager reaches another.

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/cgroup"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/overlord/portstate"
	"github.com/pebble/pebble/internals/overlord/servstate"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/supervise"
)

// servicesChanged passes a new plan, which may be nil, and the services' new states to the managers that follow
// services. The checks get the plan this way, and not from planstate, as a check's definition depends on both.
func (o *Overlord) servicesChanged(p *plan.Plan, views []supervise.View) {
	services := make([]checkrules.Service, len(views))
	for i, view := range views {
		services[i] = view.Service
	}
	o.Checks.Update(p, services)
	for _, view := range views {
		o.notifier.ServiceChanged(view)
	}
}

func (o *Overlord) groupChanged(g supervise.GroupChanged) {
	o.groups.update(g.Config, g.Group, g.Empty)
	o.Ports.GroupChanged(g.Config.Name, g.Group, g.Empty)
}

// setLogLimits sizes the services' log buffers. It does nothing unless a service that has changed between
// the two plans sets "log-buffer" in either of them.
func (o *Overlord) setLogLimits(p, old *plan.Plan) {
	hasLimit := func(config *plan.Config) bool { return config != nil && config.LogBuffer > 0 }
	hadOrHasLimit := func(name string) bool { return hasLimit(p.Configs[name]) || hasLimit(old.Configs[name]) }
	if !slices.ContainsFunc(p.ChangedSince(old), hadOrHasLimit) {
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

// makeRoomForNames has the output of all of a plan's services aligned, before the first of them has printed.
func makeRoomForNames(style *logger.TerminalStyle, p *plan.Plan) {
	for name, config := range p.Configs {
		var lastCopy *int
		if config.Replicas > 0 {
			lastCopy = new(config.Replicas - 1)
		}
		style.MakeRoom(phrase.Copy(name, lastCopy))
	}
}

// proxyBudget sizes the proxy's bounds by the daemon's own limits.
func proxyBudget() *proxy.Budget {
	var descriptors unix.Rlimit
	// This fails only for an unknown resource. Go's runtime has raised the soft limit to the hard one.
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors)
	return proxy.NewBudget(int(min(descriptors.Cur, math.MaxInt32)), cgroup.MemoryLimit(cgroupRoot, cgroupMembership))
}

// prober gives the service manager what it needs from the check and port managers.
type prober struct{ *Overlord }

func (p prober) Passes(ctx context.Context, process *plan.Revision, pid int, check string) error {
	return p.Checks.Passes(ctx, process, pid, check)
}

func (p prober) PassesOwn(ctx context.Context, check *plan.CheckConfig, process *plan.Revision, pid int) error {
	return p.Checks.PassesOwn(ctx, check, process, pid)
}

func (prober) Listeners(target *process.Process, port int) (seen servstate.PortSighting) {
	seen.Addresses, seen.OwnPorts, seen.IsTaken = portstate.Listeners(target.Descendants(), port)
	return seen
}

func (p prober) HasClosed(service string, inode uint64) bool {
	return p.Ports.HasClosed(service, inode)
}

func (p prober) PortHolders() map[string]bool { return p.Ports.Holders() }

func (p prober) MayHold(service string, port plan.Port, startedAsRoot bool) bool {
	return p.Ports.MayHold(service, port, startedAsRoot)
}

// Listens returns nil if a port is open. If a TCP port is not, the error says where the service does
// listen, when that is known.
func (p prober) Listens(ctx context.Context, service string, port plan.Port) error {
	if port.Protocol == plan.UDP {
		return p.Ports.Bound(port)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	address := net.JoinHostPort(port.DialHost(), port.Numbers())
	err := checkstate.Connect(ctx, address)
	if err != nil {
		finding := p.Ports.Diagnose(service, address, false)
		if finding != "" {
			return fmt.Errorf("service %q %s", service, finding)
		}
	}
	return err
}
