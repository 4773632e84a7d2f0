package supervise

import (
	"math"
	"time"
)

// A change can pass its checks and still fail real requests. Under "update.max-errors", the replies of a revision on
// trial are counted, and too many errors fail the trial.

const (
	// minErrors keeps a few unlucky requests from failing a trial.
	minErrors = 20
	// errorsGrowth is by what factor the share of errors must have grown. A service that was failing already, as in
	// the outage of something that it calls, would otherwise reject every change.
	errorsGrowth = 2
	// The old share may have been low by luck, so a margin of so many standard errors is added, up to maxMargin.
	marginInErrors = 4
	maxMargin      = 0.1
	// For outageMemory after a requirement has been down, the old share counts as no more than maxShareAfterOutage.
	outageMemory        = 2 * time.Minute
	maxShareAfterOutage = 0.2
)

// errorCount identifies one count of a process's replies. A reload begins another.
type errorCount struct {
	number uint64
	since  time.Time
}

func (e *errorCount) startOver(now time.Time) { *e = errorCount{e.number + 1, now} }

// exceed reports whether the errors are too many for a limit, which is a share from 0 to 1.
func (in ErrorsSeen) exceed(limit float64) bool {
	standardError := math.Sqrt(in.OldShare * (1 - in.OldShare) / max(in.OldReplies, 1))
	worseThanOld := errorsGrowth*in.OldShare + min(marginInErrors*standardError, maxMargin)
	return in.Errors >= minErrors && in.share() > max(limit, worseThanOld)
}

func (in ErrorsSeen) share() float64 { return float64(in.Errors) / float64(in.Replies) }

func (in ErrorsSeen) apply(c *Core) {
	p := c.processes[in.Process]
	if p == nil {
		return
	}
	s := p.service
	judged := in
	for range s.requirementsInterruptedSince(p.loadedAt.Add(-outageMemory)) {
		// The old revision's errors may have been the requirement's, and then say little of what is usual.
		judged.OldShare = min(in.OldShare, maxShareAfterOutage)
	}
	isCurrent := s.route.To == p.id && s.route.ErrorCount == in.ErrorCount
	if !isCurrent || !c.canRollBack(p) || !judged.exceed(s.config.Update.MaxErrors) {
		return
	}
	c.touch(s)
	for required := range s.requirementsInterruptedSince(p.errorCount.since) {
		if c.canExcuse(s, p.revision, required.name) {
			// The errors may be the requirement's, and a restart would not help. The trial begins again, so that an
			// outage cannot carry a bad revision through it.
			c.noteExcuse(s, p.revision, cause{kind: requirementFailed, name: required.name})
			p.errorCount.startOver(c.now)
			p.trialFrom = c.now
			return
		}
	}
	c.answerFailure(p, cause{kind: tooManyErrors, detail: describeErrors(in, s.config.Update.MaxErrors)})
}
