package supervise

import (
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// Info is a service's entry in the API, and the counts that metrics add to it.
type Info struct {
	client.ServiceInfo
	Starts     uint64
	RestartsBy [causeClasses]int
	// Failed means that the last run of a job has failed, or that a service cannot start or has been given up on.
	Failed bool
	Job    bool
	// LastSuccess is when a job last succeeded under this daemon, or the zero time.
	LastSuccess time.Time
}

// Services describes the named services, or all, by name. One that has left the
// plan is listed for as long as anything of it runs. downChecks names the checks
// that are down and bound to a service.
func (c *Core) Services(now time.Time, names []string, downChecks func(service string) []string) []Info {
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(c.services))
	}
	infos := make([]Info, 0, len(names))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if s := c.services[name]; s != nil {
			infos = append(infos, Info{
				ServiceInfo: s.info(now, downChecks(name)),
				Starts:      s.starts,
				RestartsBy:  s.restarts,
				Failed:      s.hasFailed(now),
				Job:         s.config.Job,
				LastSuccess: s.succeededAt,
			})
		}
	}
	return infos
}

func (s *service) info(now time.Time, downChecks []string) client.ServiceInfo {
	changed := s.staleInputs()
	info := client.ServiceInfo{
		Name:         s.name,
		Startup:      client.StartupDisabled,
		Current:      s.current,
		CurrentSince: s.since,
		Restarts:     new(s.restartCount()),
		Crashes:      new(s.crashCount()),
		Next:         s.whatIsNext(now),
		NextRun:      s.schedule.next.Round(0),
		Stale:        len(changed) > 0,
		Changed:      changed,
		Notes:        s.notes(changed, downChecks),
	}
	if s.enabled() {
		info.Startup = client.StartupEnabled
	}
	if p := s.latest; p != nil && p.isPresent() {
		info.ConfigHash = p.revision.Hash
		if p.leader {
			info.PID = p.mainPid
		}
	}
	if s.wanted != nil {
		info.PlanHash = s.wanted.Hash
	}
	if last := s.lastExit; last != nil {
		info.LastExit = &client.ServiceExit{Time: last.time}
		if last.Signal != 0 {
			info.LastExit.Signal = process.SignalName(last.Signal)
		} else {
			info.LastExit.Code = new(last.Code)
		}
	}
	return info
}

func (s *service) restartCount() (count int) {
	for _, n := range s.restarts {
		count += n
	}
	return count
}

func (s *service) crashCount() int { return s.restarts[ByExit] + s.restarts[ByCheck] }

// hasFailed is the value of the metric for failed services. It stays true through retries, so that an alert on it does
// not flap.
func (s *service) hasFailed(now time.Time) bool {
	switch p := s.serving(); {
	case s.outcome.isFailure(), s.outcome.kind == exitedUnready, s.isRetrying(), s.processIn(unkillable) != nil:
		return true
	case s.enabled() && s.schedule.failure.isFailure(), s.scheduled() && s.skipsRuns():
		return true
	case p != nil:
		return p.overdue || p.looping(now)
	}
	isLooping := s.retry.youngExits >= loopExits
	isHeld := s.wait.held || s.wait.overdue > 0
	isStuck := isLooping || isHeld
	return s.awaitsStart() && isStuck
}

func (s *service) enabled() bool { return s.config.Enabled && !s.removed }

// staleInputs returns how a service's process differs from the plan. It is empty if the service is not stale.
func (s *service) staleInputs() plan.Changes {
	switch {
	case s.removed:
		return removedInput
	case s.latest != nil && s.latest.live() && s.wanted != nil:
		return s.latest.changesTo(s.wanted)
	}
	return nil
}
