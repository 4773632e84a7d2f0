package supervise

import (
	"maps"
	"slices"

	"github.com/pebble/pebble/client"
)

var actions = []client.ServiceAction{
	client.ServiceActionStart, client.ServiceActionStop, client.ServiceActionRestart,
	client.ServiceActionReload, client.ServiceActionAutostart, client.ServiceActionReplan,
}

func (in Request) apply(c *Core) {
	if err := c.refusal(in); err != nil {
		c.emit(Refused{err})
		return
	}
	r := c.newRequest(in.AtBoot)
	switch in.Action {
	case client.ServiceActionStart:
		c.requestStart(r, client.KindStart, in.Names, cause{kind: startRequested})
	case client.ServiceActionRestart:
		c.requestStart(r, client.KindRestart, in.Names, cause{kind: restartRequested})
	case client.ServiceActionAutostart:
		why := cause{kind: autostartRequested}
		if in.AtBoot {
			why.kind = daemonStarted
		}
		c.requestStart(r, client.KindAutostart, c.enabled(), why)
	case client.ServiceActionStop:
		c.requestStop(r, in.Names)
	case client.ServiceActionReload:
		c.requestReload(r, in.Names)
	case client.ServiceActionReplan:
		c.accept(r, client.KindReplan, "", 0, nil)
		c.beginReplan(r)
	}
	c.endIfFinal(r)
}

// refusal returns why a request cannot be accepted, or nil.
func (c *Core) refusal(in Request) error {
	if !slices.Contains(actions, in.Action) {
		return errInvalidAction(in.Action)
	}
	takesNames := in.Action != client.ServiceActionAutostart && in.Action != client.ServiceActionReplan
	if takesNames && len(in.Names) == 0 {
		return errNoNames(in.Action)
	}
	for _, name := range in.Names {
		// A stop also takes a service that has left the plan, but still runs.
		switch s := c.services[name]; {
		case s == nil, s.removed && in.Action != client.ServiceActionStop:
			return errUnknownService(in.Action, name)
		case in.Action == client.ServiceActionReload:
			if err := errCannotReload(s); err != nil {
				return err
			}
		}
	}
	if in.Action == client.ServiceActionAutostart && len(c.enabled()) == 0 {
		return ErrNoDefaultServices
	}
	if c.closing {
		return ErrShuttingDown
	}
	return nil
}

func (c *Core) enabled() (names []string) {
	for name, config := range c.plan.Configs {
		if config.Enabled {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// requestStart starts the chosen services and all that they require. A restart first stops the chosen services, but
// not those that they require.
func (c *Core) requestStart(r *request, kind client.ChangeKind, chosen []string, why cause) {
	all := c.plan.Required(chosen)
	listed := chosen
	if kind == client.KindAutostart {
		listed = all
	}
	c.accept(r, kind, chosen[0], len(all), listed)
	decisions := make(map[*service]decision, len(all))
	for _, name := range all {
		for _, required := range c.plan.Configs[name].Requires {
			for _, s := range c.copiesToStart(required, !c.services[required].isUp()) {
				decisions[s] = decision{verb: start, cause: cause{kind: requiredBy, name: name}}
			}
		}
	}
	for _, name := range chosen {
		for _, s := range c.copiesToStart(name, true) {
			decisions[s] = s.decideRequestedStart(kind, why)
		}
		for _, s := range c.services[name].copies {
			if s.isSurplus() && kind == client.KindRestart {
				decisions[s] = s.decideScaleDown(s.config.Copies(), c.now)
			}
		}
	}
	c.applyDecisions(r, decisions)
}

// copiesToStart returns the copies that a start of a service is for. With makesAll, those are as many as the plan says.
func (c *Core) copiesToStart(name string, makesAll bool) []*service {
	if makesAll {
		c.makeCopy(copyID{name, c.plan.Configs[name].Copies() - 1})
	}
	return c.services[name].plannedCopies()
}

// decideRequestedStart decides for a copy of a service that a start, a restart or an autostart has chosen.
func (s *service) decideRequestedStart(kind client.ChangeKind, why cause) decision {
	d := decision{verb: start, cause: why, named: kind != client.KindAutostart}
	if kind == client.KindRestart && !s.isBeingSpawnedAsPlanned() {
		d.verb = restart
		d.own = restart
	}
	if !d.named && s.config.Schedule != nil {
		d.verb = armSchedule
	}
	return d
}

// isBeingSpawnedAsPlanned reports whether the process that a restart would ask for is already on its way.
func (s *service) isBeingSpawnedAsPlanned() bool {
	p := s.newest()
	return p != nil && p.phase == spawning && s.update == nil && p.revision.Config == s.config && !s.config.HasFiles()
}

func (c *Core) requestReload(r *request, names []string) {
	decisions := make(map[*service]decision, len(names))
	for _, name := range names {
		for _, s := range c.services[name].copies {
			if s.runs() {
				decisions[s] = decision{verb: reload, own: reload, cause: cause{kind: reloadRequested}, named: true}
			}
		}
	}
	c.accept(r, client.KindReload, names[0], len(slices.Compact(slices.Sorted(slices.Values(names)))), names)
	c.applyDecisions(r, decisions)
}

// requestStop stops the named services and all that require them.
func (c *Core) requestStop(r *request, names []string) {
	all := c.plan.Dependants(names)
	c.accept(r, client.KindStop, names[0], len(all), names)
	decisions := make(map[*service]decision, len(all))
	stopAll := func(name string, why cause) {
		for _, s := range c.services[name].copies {
			decisions[s] = decision{verb: stop, cause: why}
		}
	}
	for _, name := range all {
		for _, required := range slices.Backward(c.services[name].config.Requires) {
			if _, stops := slices.BinarySearch(all, required); stops {
				stopAll(name, cause{kind: requirementStopped, name: required})
			}
		}
	}
	for _, name := range names {
		stopAll(name, cause{kind: stopRequested})
	}
	c.applyDecisions(r, decisions)
}

func (BarStarts) apply(c *Core) {
	if !c.closing {
		c.pardonVictimsOfShutdown()
	}
	c.barStarts()
}

func (c *Core) barStarts() {
	c.closing = true
	for _, id := range slices.Sorted(maps.Keys(c.requests)) {
		c.failReading(c.requests[id], ErrShuttingDown)
	}
	for s := range c.allCopies() {
		s.closingAt = earliest(s.closingAt, c.now)
		if s.update != nil {
			c.interruptUpdate(s, errCannotStart(ErrShuttingDown))
		}
		c.cancelWork(s)
		c.endStartTasks(s, errCannotStart(ErrShuttingDown))
		c.touch(s)
	}
}

func (in Shutdown) apply(c *Core) {
	r := c.newRequest(false)
	decisions := make(map[*service]decision)
	var names []string
	for s := range c.allCopies() {
		why := cause{kind: daemonStopping, detail: in.Reason}
		switch {
		case len(s.processes) > 0 || s.retry.state != noRetry:
			decisions[s] = decision{verb: stop, cause: why}
			names = append(names, s.name)
		case s.meantToRun():
			decisions[s] = decision{verb: withdraw, cause: why}
		}
	}
	if len(names) > 0 {
		names = slices.Compact(names)
		r.kind = client.KindStop
		c.emit(ChangeOpened{Request: r.id, Kind: r.kind, Summary: shutdownSummary, Services: names})
	}
	c.emit(Accepted{r.id})
	c.applyDecisions(r, decisions)
	c.endIfFinal(r)
}

// An abort undoes what its request has yet to do, unless another request waits for the same thing. A stop that has
// begun goes on, and so does a reload, unless abortReload can undo it.
func (in Abort) apply(c *Core) {
	r := c.requests[in.Request]
	if r == nil {
		return
	}
	c.failReading(r, errAborted)
	var leftAsTheyWere, reloaded []*service
	for _, t := range r.tasks {
		if t.final {
			continue
		}
		stopHasBegun := t.kind == client.KindStop && t.started
		reloadHasBegun := t.kind == client.KindReload && t.service.work.is(reloading)
		if reloadHasBegun && t.service.goal.request == r.id {
			reloaded = append(reloaded, t.service)
		}
		if stopHasBegun || reloadHasBegun {
			continue
		}
		s, forUpdate := t.service, t.forUpdate
		if t.started {
			c.endTask(t, errAborted)
		} else {
			c.holdTask(t)
		}
		c.touch(s)
		switch {
		case t.kind == kindPreflight, s.hasTask(t.kind):
		case t.kind == client.KindStop:
			// Aborting a stop keeps a process that has not been signalled yet.
			if s.serving() != nil && !c.closing {
				s.goal.up = true
				// The process may have been waiting to be replaced when the stop came.
				s.roll.hasRenewals = true
			}
			c.scheduleAutoReplan(s)
		case forUpdate:
			c.dropUpdate(s)
			leftAsTheyWere = append(leftAsTheyWere, s)
		case t.owns:
			c.abortStart(s, r)
			leftAsTheyWere = append(leftAsTheyWere, s)
		}
	}
	for _, s := range reloaded {
		c.abortReload(s)
	}
	for _, s := range leftAsTheyWere {
		c.rollBackAbortedRoll(s)
	}
}

// abortStart undoes a start that an aborted request brought about.
func (c *Core) abortStart(s *service, r *request) {
	switch p := s.newest(); {
	case !s.meantToRun(), s.update != nil:
	case s.scheduled():
		// Only this run is ended, and the schedule goes on.
		s.rest(outcome{kind: betweenRuns})
	case p == nil && s.next.replaces && s.config.Update.Rollback:
		// The old process has gone, so its revision comes back.
		s.next.fallsBack = true
	case p != nil && p == s.serving() && p.phase != ready && c.canRollBack(p):
		// The new process is on trial, and the abort fails that trial.
		if p.phase == starting {
			c.failNewProcess(p, failure{cause: cause{kind: aborted}})
		}
	case p == nil, p == s.serving() && p.phase != ready:
		// There is nothing to go back to, so the service stays down.
		c.setGoalDown(s, max(r.id, s.goal.request), cause{kind: aborted})
	case p != s.serving() && p.phase != spawning:
		// The old process of a start-first update serves on.
		c.terminate(p, cause{kind: aborted})
		c.scheduleAutoReplan(s)
	}
}
