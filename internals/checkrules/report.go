package checkrules

// This file answers the questions that the daemon asks of a check's state.

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// Config returns the definition that the check probes by.
func (c *Check) Config() *plan.CheckConfig { return c.config }

// Running reports whether the check makes probes.
func (c *Check) Running() bool { return c.running }

// Run counts the check's starts. A Probe must carry the run that it began in.
func (c *Check) Run() uint64 { return c.run }

// HasPassed reports whether a probe has passed since the check last started.
func (c *Check) HasPassed() bool { return c.hasPassed }

// LastError returns the error of the last probe, or nil if that probe passed.
func (c *Check) LastError() error { return c.lastError }

// Totals returns the passes and the failures since the check was last defined.
func (c *Check) Totals() (passes, failures int) { return c.totalPasses, c.totalFailures }

// IsBoundTo reports whether a service names the check.
func (c *Check) IsBoundTo(service string) bool {
	return c.anyBound(func(b boundService) bool { return b.Service == service })
}

// LiveServices returns the names of the bound services that have a live process.
func (c *Check) LiveServices() []string {
	return c.boundNames(func(b boundService) bool { return b.service.Alive })
}

// PassedFor returns the names of the bound services under whose present config the check has passed.
func (c *Check) PassedFor() []string {
	return c.boundNames(func(b boundService) bool { return c.hasPassed && b.passedWithConfig })
}

// MainPid returns the pid of the first live process of the service that names the check. It returns 0 if there is no
// such process, or if several services name the check.
func (c *Check) MainPid() int {
	live := c.firstBound(func(b boundService) bool { return b.service.MainPid != 0 })
	if live == nil || c.bound[0].Service != c.bound[len(c.bound)-1].Service {
		return 0
	}
	return live.service.MainPid
}

// PrivatePorts returns the private ports of the bound services' processes, which are the ones to probe.
func (c *Check) PrivatePorts() (processes []*plan.PrivatePorts) {
	for _, b := range c.bound {
		if b.service.PrivatePorts != nil {
			processes = append(processes, b.service.PrivatePorts)
		}
	}
	return processes
}

// ForReadiness returns the definitions by which a service may show that it is ready. One pass is enough.
func (c *Check) ForReadiness(service string) []*plan.CheckConfig {
	switch b := c.boundCopy(Copy{Service: service}); {
	case b != nil && b.spared && b.own != nil:
		return []*plan.CheckConfig{b.own}
	case c.trial.isUnderWay() && c.trial.previous != nil:
		return []*plan.CheckConfig{c.config, c.trial.previous}
	}
	return []*plan.CheckConfig{c.config}
}

// ForOwnReadiness is ForReadiness for a process that is probed by its own revision's definition. That revision may have
// a definition that was rolled back, which must not keep the process from ever being ready.
func (c *Check) ForOwnReadiness(own *plan.CheckConfig) []*plan.CheckConfig {
	if c.trial.hasFailedAlone && c.trial.previous != nil && c.trial.unproven.SameAs(own.Entry) {
		return []*plan.CheckConfig{own, c.trial.previous}
	}
	return []*plan.CheckConfig{own}
}

// WarmsUp reports whether the check's services should get no traffic yet: one of them is not ready, or no probe
// has passed in its start period. A process that took over from a ready one is already getting the traffic.
func (c *Check) WarmsUp(now time.Time) bool {
	warmsUp := func(b boundService) bool {
		return !b.service.TookOver && b.whyStarting(c.config, now) != "" && !c.isServed(b.Service, now)
	}
	isNewItself := c.inOwnStartPeriod(now) && !c.followsService
	return isNewItself || c.anyBound(warmsUp)
}

// Info returns the check's entry in the API, less the ids of its changes and the diagnosis.
func (c *Check) Info(now time.Time) client.CheckInfo {
	failuresDoNotCount := c.whyNotCounted(now) != "" || c.inGrace(now)
	info := client.CheckInfo{
		Name:                c.config.Name,
		Level:               client.CheckLevel(c.config.Level),
		Startup:             client.StartupDisabled,
		Status:              c.Status(),
		Successes:           new(c.successes),
		Failures:            c.reportedFailures(),
		Threshold:           c.config.Threshold,
		ConsecutiveFailures: new(c.consecutive),
		Restarts:            new(c.restarts),
		LastChecked:         c.lastChecked,
		Starting:            c.running && failuresDoNotCount,
		Next:                c.upcoming(now).String(),
		Outlook:             c.outlook(now),
	}
	info.Services = c.boundNames(isAny)
	if c.lastError != nil {
		var subject string
		if len(info.Services) == 1 {
			subject = c.bound[0].Service
		}
		info.LastError = c.lastError.Error()
		info.ErrorSummary = phrase.Concise(c.lastError, subject)
	}
	if c.config.Enabled {
		info.Startup = client.StartupEnabled
	}
	return info
}
