package checkrules

// This file has the rules for the copies of a service with "replicas". If a definition uses a private port, ${replica}
// or $MAINPID, each copy is probed alone, and has its own failures counted. The check as a whole passes if any copy
// does. Any other definition is probed once, and its result counts for all copies.

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// Target is a copy that is to be probed alone.
type Target struct {
	Service
	// Config is the definition that came with the copy's revision.
	Config *plan.CheckConfig
}

// CopyProbe is the result for one Target.
type CopyProbe struct {
	Target
	Err error
}

// Targets returns the copies that are to be probed alone. If there are none, the check is probed once.
func (c *Check) Targets() (targets []Target) {
	for _, b := range c.bound {
		isOfConcern := b.service.Alive || b.service.Restartable
		if b.isProbedAlone && isOfConcern {
			config := c.config
			if b.runsOwnDefinition {
				config = b.own
			}
			targets = append(targets, Target{b.service, config})
		}
	}
	return targets
}

// Sum returns the result of a probe of some copies as a whole: nil if any has passed, and otherwise the first error.
func Sum(copies []CopyProbe) error {
	if slices.ContainsFunc(copies, func(r CopyProbe) bool { return r.Err == nil }) {
		return nil
	}
	return copies[0].Err
}

// probedCopies counts a probe that has a result for each copy.
func (t *Transition) probedCopies(r Probe) {
	results := slices.DeleteFunc(slices.Clone(r.Copies), func(result CopyProbe) bool {
		b := t.boundCopy(result.copy())
		isOutdated := b == nil || b.service.Generation != result.Generation
		isFailedExtra := r.Extra && result.Err != nil
		return isOutdated || isFailedExtra || r.Began.Before(b.blindUntil)
	})
	if len(results) == 0 {
		return
	}
	t.lastChecked = t.now
	var failed []CopyProbe
	remarks := map[Copy]string{}
	for _, result := range results {
		if isFailure, whyNoRestart := t.countForCopy(result, r.Began); isFailure {
			failed = append(failed, result)
			remarks[result.copy()] = remarkOnRestart(whyNoRestart)
		}
	}

	isProbedWithAll := func(b boundService) bool { return !b.isProbedAlone }
	switch err := Sum(results); {
	case err == nil:
		t.pass(r.Began, isProbedWithAll)
		for _, result := range failed[:min(len(failed), MaxNamed)] {
			text := fmt.Sprintf("copy %d of service %q: %v%s", result.Replica, result.Name, result.Err,
				remarks[result.copy()])
			t.logf("failure %d/%d on %s", t.boundCopy(result.copy()).failures, t.config.Threshold, text)
			t.do(TaskNote{text})
		}
	case len(failed) > 0:
		t.fail(r.Began, failed[0].Err, isProbedWithAll)
	default:
		t.fail(r.Began, err, isProbedWithAll)
	}

	for _, result := range failed {
		// The counts begin again if the probe has ended the trial of a definition, and then nothing is due.
		b := t.boundCopy(result.copy())
		isFirstOrOnTrial := b.restartsInARow == 0 || b.service.OnTrial
		mayRestartOnce := b.Action == plan.RestartOnce && isFirstOrOnTrial
		mayRestart := b.restartsEachProcess() || mayRestartOnce
		hasFailed := b.failures >= t.config.Threshold && !b.restartAsked && !t.trial.isUnderWay()
		if mayRestart && hasFailed && b.whyNoRestart() == "" {
			t.act(b, result.Err)
		}
	}
}

// countForCopy counts one copy's result, and reports whether that was a failure which counts. It also returns why that
// failure does not count towards a restart, or "".
func (t *Transition) countForCopy(result CopyProbe, began time.Time) (isFailure bool, whyNoRestart string) {
	b := t.boundCopy(result.copy())
	if result.Err == nil {
		b.notePass(began)
		return false, ""
	}
	if t.trial.isTakenBack() || b.whyStarting(t.config, began) != "" || errors.Is(result.Err, syscall.EMFILE) {
		return false, ""
	}
	whyNoRestart = t.countAgainst(b, began)
	if b.failure == "" && b.service.Ready {
		b.failure = phrase.Concise(result.Err, b.Service)
	}
	return true, whyNoRestart
}

// isServed reports whether a service has a copy that is ready, and past its start period.
func (c *Check) isServed(service string, at time.Time) bool {
	return c.anyBound(func(b boundService) bool {
		return b.Service == service && b.service.Ready && b.whyStarting(c.config, at) == ""
	})
}

// hasSuspectSibling reports whether a copy has a revision that is known to work, while another has one on trial. A
// probe that cannot tell the two apart is then held only against the latter.
func (c *Check) hasSuspectSibling(b boundService) bool {
	return !b.service.OnTrial && c.anyBound(func(other boundService) bool {
		return other.Service == b.Service && other.service.OnTrial
	})
}

// failing lists the processes whose last probe has failed, if they are probed alone or the check would restart them.
func (c *Check) failing() (list []Failing) {
	for _, b := range c.bound {
		switch {
		case !c.running:
		case b.isProbedAlone && b.failure != "":
			list = append(list, Failing{b.copy(), b.service.Generation, c.config.Name, true, b.failure})
		case !b.isProbedAlone && b.failures > 0 && b.Action.Restarts():
			list = append(list, Failing{Copy: b.copy(), Generation: b.service.Generation, Check: c.config.Name})
		}
	}
	return list
}

// announceFailing asks for SetFailing with each difference between two lists.
func (t *Transition) announceFailing(before, after []Failing) {
	if slices.Equal(before, after) {
		return
	}
	for _, f := range before {
		if !slices.Contains(after, f) {
			t.do(SetFailing{f, false})
		}
	}
	for _, f := range after {
		if !slices.Contains(before, f) {
			t.do(SetFailing{f, true})
		}
	}
}
