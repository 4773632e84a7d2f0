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
	// reconnectTime is how long a process is given to find that a requirement is back.
	reconnectTime = 10 * time.Second
)

// errorCount identifies one count of a process's replies. A reload begins another.
type errorCount struct {
	number uint64
	since  time.Time
}

func (e *errorCount) startOver(now time.Time) { *e = errorCount{e.number + 1, now} }

// ErrorShare is the share of some replies that were errors, from 0 to 1. Its zero value says that none is known.
type ErrorShare struct{ Share, Replies float64 }

// settledErrors is what a revision's errors were when it last served. The proxy forgets that with its port, so the core
// keeps it for a trial that goes on after a stop, or under the next daemon.
type settledErrors struct {
	hash string
	ErrorShare
}

func (in ErrorsSettled) apply(c *Core) {
	if s := c.services[in.Service]; s != nil && s.config.Update.LimitsErrors {
		s.settled = settledErrors{in.Hash, in.ErrorShare}
		c.touch(s)
	}
}

// errorsOfLastGood returns what is known of the errors of the last good revision.
func (sh *shared) errorsOfLastGood() ErrorShare {
	if sh.lastGood == nil || sh.lastGood.Hash != sh.settled.hash {
		return ErrorShare{}
	}
	return sh.settled.ErrorShare
}

// A reload of the old files may not bring back the old behaviour, as when gunicorn's master keeps what it has imported.
// So after a rollback by reload, the errors are counted again for as long as a trial lasts, and too many restart the
// process. The count begins after doubtDelay, in which the server is left to replace its workers.
const doubtDelay = 3 * time.Second

// doubt is the time in which that count runs. Its zero value is none, and from is zero once the count has begun.
type doubt struct{ from, until time.Time }

func (d doubt) deadline() time.Time { return earliest(d.from, d.until) }

func (d doubt) isCounting() bool { return d.from.IsZero() && !d.until.IsZero() }

// beginDoubt is called when a process has reloaded its old files.
func (c *Core) beginDoubt(p *proc) {
	if update := p.service.config.Update; update.LimitsErrors {
		p.doubt = doubt{c.now.Add(doubtDelay), c.now.Add(doubtDelay + update.Monitor)}
	}
}

// advanceDoubt begins or ends a process's count, and reports whether it has one.
func (c *Core) advanceDoubt(p *proc) bool {
	switch {
	case p.doubt == doubt{} || p == p.service.replacement():
		return false
	case p.doubt.isCounting():
		p.doubt = doubt{}
	default:
		p.doubt.from = time.Time{}
		p.errorCount.startOver(c.now)
	}
	return true
}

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
	if in.Errors < minErrors {
		// Each of many copies would otherwise be allowed that many errors of its own.
		in.Replies += in.SiblingReplies
		in.Errors += in.SiblingErrors
	}
	if known := s.errorsOfLastGood(); in.OldReplies == 0 {
		in.OldShare = known.Share
		in.OldReplies = known.Replies
	}
	judged := in
	for range s.requirementsInterruptedSince(p.loadedAt.Add(-outageMemory)) {
		// The old revision's errors may have been the requirement's, and then say little of what is usual.
		judged.OldShare = min(in.OldShare, maxShareAfterOutage)
	}
	isCurrent := s.route.To == p.id && s.route.ErrorCount == in.ErrorCount
	isDoubted := p.doubt.isCounting() && s.goal.up && !c.closing
	isJudged := c.canRollBack(p) || isDoubted
	if !isCurrent || !isJudged || !judged.exceed(s.config.Update.MaxErrors) {
		return
	}
	c.touch(s)
	mayHaveLostTouchFrom := latest(p.loadedAt, p.errorCount.since.Add(-reconnectTime))
	for required := range s.requirementsInterruptedSince(mayHaveLostTouchFrom) {
		if c.canExcuse(s, p.revision, required.name) {
			// The errors may be the requirement's, and a restart would not help. The trial begins again, so that an
			// outage cannot carry a bad revision through it.
			c.noteExcuse(s, p.revision, cause{kind: requirementFailed, name: required.name})
			p.errorCount.startOver(c.now)
			p.trialFrom = c.now
			return
		}
	}
	// An earlier outage still excuses the revision, as the process may never reconnect. A new one then has the trial.
	c.answerFailure(p, cause{kind: tooManyErrors, detail: describeErrors(in, s.config.Update.MaxErrors)})
}
