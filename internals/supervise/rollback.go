package supervise

import (
	"slices"

	"github.com/pebble/pebble/internals/plan"
)

// Under "update.on-failure: rollback", a new config is on trial from its spawn until
// "update.monitor" after it is ready. A failure in that time brings back lastGood.

// rejection is a config that has failed, and what runs in its place.
type rejection struct {
	kind            rejectionKind
	config, instead *plan.Revision
	err             error
	// conciseErr is err as the status words it. It is set only if a process has failed.
	conciseErr error
	// process is the one that failed, if one was spawned. Its output is known once it has exited.
	process *proc
}

type rejectionKind uint8

const (
	preflightFailed rejectionKind = iota
	reloadFailed
	replacementFailed // the next replan tries it again
	wasRolledBack     // only a restart tries it again
)

// isOf reports whether this very config was rejected. r may be nil.
func (r *rejection) isOf(config *plan.Revision) bool {
	if r == nil || config == nil || r.config.Hash != config.Hash {
		return false
	}
	return r.kind != preflightFailed || slices.Equal(r.config.Preflight, config.Preflight)
}

// bars reports whether an automatic restart must not so much as try a config.
func (r *rejection) bars(config *plan.Revision) bool {
	return r.isOf(config) && (r.kind == replacementFailed || r.kind == wasRolledBack)
}

// failure is how a new process has failed: by a cause, or with the error of its spawn.
type failure struct {
	cause cause
	err   error
}

// changesOnTrial returns how a process differs from the last good config, while a
// failure would turn it back.
func (p *proc) changesOnTrial() plan.Changes {
	s := p.service
	if !s.config.Update.Rollback || p.proven || p.keepsOldConfig || s.lastGood == nil {
		return nil
	}
	return p.config.ChangedFrom(s.lastGood)
}

// canRollBack reports whether there is something to go back to. Watched files
// are not ours to restore.
func (c *Core) canRollBack(p *proc) bool {
	s, changed := p.service, p.changesOnTrial()
	return s.goal.up && !s.removed && !c.closing && !changed.OnlyWatched()
}

// fallback returns the config to run while the plan's cannot be, or nil.
func (s *service) fallback() *plan.Revision {
	if s.newest() == nil && s.latest != nil && s.latest.rolledBack {
		return s.lastGood
	}
	return s.lastConfig()
}

// giveUpOnLateProcess ends a new process that is past its ready timeout, if an
// older one or an older config can serve in its place.
func (c *Core) giveUpOnLateProcess(s *service) bool {
	p := s.newest()
	if p == nil || !p.overdue || s.update != nil {
		return false
	}
	if hasFallback := p == s.replacement() || c.canRollBack(p); !hasFallback {
		return false
	}
	c.rollBack(p, failure{cause: cause{kind: notReadyInTime}})
	return true
}

// rollBack gives up on a new process. The old one serves on if it still runs. Otherwise
// startOldConfig brings back the last good config, with no backoff, once the new one has gone.
func (c *Core) rollBack(p *proc, how failure) {
	s := p.service
	if p.phase == starting || p.phase == ready {
		c.terminate(p, how.cause)
	}
	if !s.goal.up {
		return
	}
	r := &rejection{kind: wasRolledBack, config: p.config, instead: s.lastGood, process: p}
	r.err = errNewProcess(p, how, p.awaited())
	r.conciseErr = errNewProcess(p, failure{cause: how.cause.concise(), err: how.err}, p.awaitedConcisely())
	if old := s.serving(); old != nil {
		r.instead = old.config
		if !s.config.Update.Rollback {
			r.kind = replacementFailed
		}
	} else {
		p.rolledBack = true
		why := cause{kind: rolledBack, name: how.cause.check(), detail: r.err.Error()}
		why.conciseDetail = r.conciseErr.Error()
		s.next = nextStart{cause: why, replaces: true, deliberate: true, oldConfig: s.lastGood}
		s.retry = retry{}
	}
	if r.config.Hash != r.instead.Hash {
		s.rejected = r
	}
	c.sayRolledBack(s, r)
	c.endStartTasks(s, errRejected(r))
}
