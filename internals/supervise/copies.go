package supervise

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

// A service with "replicas" runs as several copies. Each copy is a service value of its own, with its own goal,
// processes and backoff, so every rule about one serving process holds for it. This file makes and drops the copies.
// roll.go lets them change one at a time, and siblings.go keeps them out of each other's way.

// copyID names a copy, which may not have been made yet.
type copyID struct {
	name    string
	replica int
}

func (sh *shared) newCopy(replica int) *service {
	return &service{
		shared:  sh,
		replica: replica,
		current: client.ServiceInactive,
		view:    emptyView(sh.name, replica),
		route:   Route{Service: sh.name, Replica: replica},
	}
}

// anyCopy reports whether some copy of the service matches.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (sh *shared) anyCopy(matches func(*service) bool) bool {
	return slices.ContainsFunc(sh.copies, matches)
}

// hasSiblings reports whether the service has more than one copy now.
func (sh *shared) hasSiblings() bool { return len(sh.copies) > 1 }

// number returns the copy's number as clients see it, which is nil for a service that has no copies to tell apart.
func (s *service) number() *int {
	if s.config.Replicas == 0 && s.replica == 0 && !s.hasSiblings() {
		return nil
	}
	return new(s.replica)
}

// isSurplus reports whether the plan no longer has this copy, although it may still have the service.
func (s *service) isSurplus() bool { return s.replica >= s.config.Copies() }

// plannedCopies returns the copies that have been made, less any that are surplus.
func (sh *shared) plannedCopies() []*service {
	return sh.copies[:min(len(sh.copies), sh.config.Copies())]
}

// isUp reports whether the goal of any copy is up.
func (sh *shared) isUp() bool {
	return sh.anyCopy(func(s *service) bool { return s.goal.up })
}

// hasReadySibling reports whether another copy has a serving process that is ready.
func (s *service) hasReadySibling() bool {
	return s.anyCopy(func(sibling *service) bool { return sibling != s && sibling.isReady() })
}

// overview is the part of a service's shared state on which the gates, deadlines and views of its copies depend.
type overview struct {
	copies int
	// isServed means that some copy is ready. It is false for a service that has only one.
	isServed bool
	// servesOn means that some copy is ready, and is not meant to stop.
	servesOn bool
	// ownChecks is the config whose checks judge the copies that run, or nil if the plan's checks judge any of them.
	ownChecks *plan.Config

	isRolling, takesTurns, cannotWriteFiles bool
	shutsOutLaterCopies                     bool
	lastGood                                *plan.Revision
	hashForNewCopy                          string
	rejected                                *rejection
}

// keepOverview touches all copies of a service if one of them has changed what the others depend on.
func (c *Core) keepOverview(sh *shared) {
	now := overview{copies: len(sh.copies)}
	if sh.hasSiblings() {
		now.isServed = sh.anyCopy((*service).isReady)
		now.servesOn = sh.anyCopy(func(s *service) bool { return s.goal.up && s.isReady() })
		now.ownChecks = sh.configOfOwnChecks()
		now.shutsOutLaterCopies = sh.copies[1].isShutOutByFirstCopy()
		now.isRolling = sh.roll.isUnderWay
		now.takesTurns = sh.turns > 0
		now.cannotWriteFiles = sh.files.err != nil
		now.lastGood = sh.lastGood
		now.rejected = sh.rejected
		if revision := sh.revisionForNewCopy(); revision != nil {
			now.hashForNewCopy = revision.Hash
		}
	}
	if now != sh.overview {
		sh.overview = now
		c.touchCopies(sh)
	}
}

func (c *Core) touchCopies(sh *shared) {
	for _, s := range sh.copies {
		c.touch(s)
	}
}

// allCopies yields every copy of every service, in order of name.
func (c *Core) allCopies() iter.Seq[*service] {
	return func(yield func(*service) bool) {
		for _, name := range slices.Sorted(maps.Keys(c.services)) {
			for _, s := range c.services[name].copies {
				if !yield(s) {
					return
				}
			}
		}
	}
}

// findCopy returns a copy, or nil if there is no such copy.
func (c *Core) findCopy(name string, replica int) *service {
	if first := c.services[name]; first != nil && replica < len(first.copies) {
		return first.copies[replica]
	}
	return nil
}

// makeCopy returns a copy of a service that the core knows. If need be, it makes that copy and those before it, and
// gives them the first copy's place in the order.
func (c *Core) makeCopy(id copyID) *service {
	first := c.services[id.name]
	for len(first.copies) <= id.replica {
		s := first.newCopy(len(first.copies))
		first.copies = append(first.copies, s)
		s.rank = first.rank
		for _, e := range first.predecessors {
			link(e.to, s, e.required)
		}
		for _, e := range first.successors {
			link(s, e.to, e.required)
		}
		c.touch(s)
	}
	return first.copies[id.replica]
}

// dropSurplus drops the last copy once it has come to rest and the plan does not have it, and reports whether it did.
func (c *Core) dropSurplus(s *service) bool {
	isLast := s.replica > 0 && s.replica == len(s.copies)-1
	isUnplanned := s.isSurplus() || s.removed
	if !isLast || !isUnplanned || !s.idle() || s.update != nil {
		return false
	}
	s.isDropped = true
	s.copies = slices.Delete(s.copies, s.replica, s.replica+1)
	s.droppedStarts += s.starts
	for class, count := range s.restarts {
		s.droppedRestarts[class] += count
	}
	c.unlink(s)
	s.noteIfAllAreGood()
	s.endTurnsIfAllWork()
	return true
}

// endTurnsIfAllWork stops two revisions from taking turns once the copies that failed with both have gone.
func (sh *shared) endTurnsIfAllWork() {
	isUnproven := func(s *service) bool {
		return !s.isHealthy() || !s.serving().proven || s.serving().isFallback
	}
	if !sh.anyCopy(isUnproven) {
		sh.turns = 0
	}
}

// reportDropped is report for a copy that has been dropped.
func (c *Core) reportDropped(s *service) {
	c.judgeTasks(s)
	if s.route != (Route{Service: s.name, Replica: s.replica}) {
		s.route = Route{Service: s.name, Replica: s.replica}
		c.emit(s.route)
	}
	// A request may have made a new copy with the same number already, and that one's view then stands.
	if empty := emptyView(s.name, s.replica); s.view != empty && c.findCopy(s.name, s.replica) == nil {
		s.view = empty
		c.emit(ServiceChanged{empty})
	}
}

// adoptReplicas is called with each wanted revision. If that only adds "replicas" to what runs already, the key applies
// at once, so that a later rollback brings back all the copies.
func (sh *shared) adoptReplicas(wanted *plan.Revision) {
	lacksOnlyReplicas := func(r *plan.Revision) bool {
		return r != nil && r.Replicas == 0 && wanted.Replicas > 0 && r.Hash == wanted.Hash && r.Ready == wanted.Ready
	}
	if p := sh.copies[0].serving(); p != nil && lacksOnlyReplicas(p.revision) {
		p.revision = p.withOwnPorts(wanted)
	}
	if lacksOnlyReplicas(sh.lastGood) {
		sh.lastGood = wanted
	}
}

// scaleChanges returns the input "replicas" if a service that is up has more or fewer copies than the plan says.
func (sh *shared) scaleChanges() plan.Changes {
	hasTooFew := len(sh.copies) < sh.config.Copies()
	hasTooMany := slices.ContainsFunc(sh.copies[len(sh.plannedCopies()):], func(s *service) bool { return s.goal.up })
	isAsPlanned := !hasTooFew && !hasTooMany
	if sh.removed || !sh.isUp() || isAsPlanned {
		return nil
	}
	return replicasInput
}

// decideScaleDown decides for a copy that is beyond the planned count. A roll that has stopped leaves the lowest copies
// broken, and those are the ones that would stay.
func (s *service) decideScaleDown(count int, now time.Time) decision {
	staying := s.copies[:min(count, len(s.copies))]
	mayServe := func(other *service) bool {
		return !other.isUnfit() && !other.hasJustFailed(now) && !other.isStartingUntriedRevision()
	}
	if s.goal.up && s.isReady() && mayServe(s) && !slices.ContainsFunc(staying, mayServe) {
		return decision{verb: refuse, err: errNoOtherCopyWorks}
	}
	return decision{verb: stop, cause: cause{kind: scaledDown}, changed: replicasInput}
}

// isStartingUntriedRevision reports whether a roll has taken a copy out of service for a revision with which no copy is
// ready yet.
func (s *service) isStartingUntriedRevision() bool {
	isReadyWithWanted := func(other *service) bool {
		return other.isReady() && s.wanted != nil && other.serving().revision.Hash == s.wanted.Hash
	}
	return s.isChanging() && !s.isReady() && !s.anyCopy(isReadyWithWanted)
}

// hasJustFailed reports whether a copy's process follows one that died young, and has yet to outlive that age.
func (s *service) hasJustFailed(now time.Time) bool {
	p := s.serving()
	return p != nil && s.retry.youngExits > 0 && p.young(now)
}
