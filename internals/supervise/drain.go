package supervise

import "github.com/pebble/pebble/internals/plan"

// maxDraining is how many of a service's processes may be ending at once. A start waits while that many are. Without a
// bound, frequent changes to a service with a long kill-delay would use up the container's memory.
const maxDraining = 4

// waitForOwnProcesses is the gate between a new process and the service's processes that are ending. Under
// "start-first" a new process starts beside them. Under any other order it waits until they have gone.
func (s *service) waitForOwnProcesses() wait {
	draining := 0
	for _, p := range s.processes {
		if p.live() {
			continue
		}
		if !s.mayStartBeside(p) {
			return wait{kind: forOwnStop, held: s.processIn(unkillable) != nil}
		}
		draining++
	}
	if draining >= maxDraining {
		return wait{kind: forDrain, held: s.processIn(stopping, killed) == nil}
	}
	return wait{}
}

// mayStartBeside reports whether the service's next process can run while an old one is still ending.
func (s *service) mayStartBeside(old *proc) bool {
	if s.config.Update.Order != plan.StartFirst || old.phase == lingering || old.blocksStart {
		return false
	}
	// A fallback from before "listen" was added binds its port itself, which it cannot while that port is held.
	if next := s.expectedFallback(); next != nil && s.serving() == nil && !next.HoldsAllPorts() {
		return false
	}
	return old.superseded || old.revision.Update.Order == plan.StartFirst
}
