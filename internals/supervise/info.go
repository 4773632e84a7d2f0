package supervise

import (
	"cmp"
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
			infos = append(infos, s.sumUp(now, downChecks(name)))
		}
	}
	return infos
}

// sumUp describes a service with all its copies.
func (sh *shared) sumUp(now time.Time, downChecks []string) Info {
	first := sh.copies[0]
	info := Info{
		ServiceInfo: first.info(now, downChecks),
		Starts:      sh.droppedStarts,
		RestartsBy:  sh.droppedRestarts,
		Job:         sh.config.Job,
		LastSuccess: first.succeededAt,
	}
	for _, s := range sh.copies {
		info.Starts += s.starts
		for class, count := range s.restarts {
			info.RestartsBy[class] += count
		}
		info.Failed = info.Failed || s.hasFailed(now)
	}
	if first.number() != nil {
		info.ServiceInfo = sh.describeCopies(now, downChecks)
		info.Restarts = new(sum(info.RestartsBy[:]))
		info.Crashes = new(info.RestartsBy[ByExit] + info.RestartsBy[ByCheck])
	}
	return info
}

// statusRanks has the statuses of copies, from the one that most decides the status of their service.
var statusRanks = []client.ServiceStatus{
	client.ServiceActive, client.ServiceBackoff, client.ServiceError, client.ServiceInactive,
}

// describeCopies returns the entry of a service with "replicas". It is that of the first copy with the highest status,
// with what the others have to add.
func (sh *shared) describeCopies(now time.Time, downChecks []string) client.ServiceInfo {
	var all client.ServiceInfo
	var replicas []client.ReplicaInfo
	var lastExit *client.ServiceExit
	var lastExitAt time.Time
	var next string
	changed := sh.scaleChanges()
	for _, s := range sh.copies {
		own := s.info(now, nil)
		replicas = append(replicas, client.ReplicaInfo{
			Index: s.replica, Current: own.Current, PID: own.PID, Notes: own.Notes,
		})
		if s.replica == 0 || slices.Index(statusRanks, own.Current) < slices.Index(statusRanks, all.Current) {
			all = own
		}
		if s.lastExit != nil && s.lastExit.time.After(lastExitAt) {
			lastExit, lastExitAt = own.LastExit, s.lastExit.time
		}
		next = cmp.Or(next, own.Next)
		changed = union(changed, own.Changed)
	}
	for !sh.removed && len(replicas) < sh.config.Copies() {
		replicas = append(replicas, client.ReplicaInfo{Index: len(replicas), Current: client.ServiceInactive})
	}
	all.Replicas = replicas
	all.LastExit = lastExit
	all.Next = next
	all.Stale = len(changed) > 0
	all.Changed = changed
	all.Notes = sh.notesOfCopies(now, changed, downChecks)
	return all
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
		Notes:        s.notes(now, changed, downChecks),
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

func (s *service) restartCount() int { return sum(s.restarts[:]) }

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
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
