package checkrules

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// This file counts the result of each probe, and asks for the actions that the counts call for.

// Probe is one probe that has ended.
type Probe struct {
	// Run is what the check's Run method returned when the probe began.
	Run   uint64
	Began time.Time
	// Extra means that ScheduleExtra asked for the probe.
	Extra bool
	Err   error
	// Copies has a result for each of the check's Targets. If it has any, Err counts for nothing.
	Copies []CopyProbe
}

// Probed returns the event of a probe's end.
func Probed(r Probe) Event { return func(t *Transition) { t.probed(r) } }

func (t *Transition) probed(r Probe) {
	if !t.running || r.Run != t.run {
		// The probe began before the check was stopped or redefined.
		return
	}
	if len(r.Copies) > 0 {
		t.probedCopies(r)
		return
	}
	isAmbiguous := t.anyBound(func(b boundService) bool { return b.isAmbiguous(r.Began) })
	isFailedExtra := r.Extra && r.Err != nil
	if isAmbiguous || isFailedExtra {
		return
	}
	t.lastChecked = t.now
	if r.Err == nil {
		t.pass(r.Began, isAny)
	} else {
		t.fail(r.Began, r.Err, isAny)
	}
}

func isAny(boundService) bool { return true }

// pass counts a passing probe, for the check and for the services that it is about. A check that was down is up again.
func (t *Transition) pass(began time.Time, isAbout func(boundService) bool) {
	hadFailed := t.lastError != nil
	switch {
	case t.down:
		t.down = false
		t.successes = 0
		t.logf("is up again.")
		t.do(EndChange{StatusChanged: true}, BeginChange{client.KindPerformCheck, t.config})
	case t.consecutive > 0:
		t.do(TaskNote{"succeeded after " + phrase.Count(t.consecutive, "failure", "failures")})
	}
	t.successes++
	t.totalPasses++
	t.hasPassed = true
	t.wasPassing = true
	t.consecutive = 0
	t.lastError = nil
	for i := range t.bound {
		if isAbout(t.bound[i]) {
			t.bound[i].notePass(began)
		}
	}
	if t.trial.isUnderWay() || t.trial.isTakenBack() {
		t.endTrial()
	} else if hadFailed {
		t.retryRejected()
	}
}

func (b *boundService) notePass(began time.Time) {
	b.failedBetweenProcesses = false
	// A probe that began before the service's process started says nothing about that process.
	if !began.Before(b.service.StartedAt) {
		b.processCounts = processCounts{passed: true}
		b.passedWithConfig = true
		b.restartsInARow = 0
	}
}

// fail counts a failed probe, for the check and against the services that it is about. It takes the check down at the
// threshold, and asks for the actions that are due.
func (t *Transition) fail(began time.Time, err error, isAbout func(boundService) bool) {
	if t.trial.isTakenBack() {
		t.trial.err = err
		return
	}
	t.lastError = err
	threshold := t.config.Threshold
	why := t.whyNotCounted(began)
	if errors.Is(err, syscall.EMFILE) {
		// The limit on descriptors is the daemon's own, so no service can have caused this, and no restart would help.
		why = "the daemon is out of descriptors"
	}
	if why != "" {
		t.logf("failed: %v (not counted: %s)", err, why)
		t.do(TaskNote{fmt.Sprintf("%v (not counted: %s)", err, why)})
		return
	}
	t.consecutive++
	t.totalFailures++
	var remarks []string
	for i := range t.bound {
		if !isAbout(t.bound[i]) || t.hasSuspectSibling(t.bound[i]) {
			continue
		}
		remark := remarkOnRestart(t.countAgainst(&t.bound[i], began))
		if remark != "" && len(remarks) < MaxNamed && !slices.Contains(remarks, remark) {
			remarks = append(remarks, remark)
		}
	}
	t.logf("failure %d/%d: %v%s", t.reportedFailures(), threshold, err, strings.Join(remarks, ""))

	goesDown := !t.down && t.consecutive >= threshold
	// Failures say nothing against a definition while it has no process to probe.
	if t.anyBound(func(b boundService) bool { return b.service.Restartable }) {
		t.wasPassing = false
	}
	if t.hasFailedTrial() {
		t.failTrial(err)
		return
	}
	if goesDown {
		t.down = true
		t.suspicion = t.findSuspicion()
		t.logf("is down.")
		t.do(EndChange{err, true}, BeginChange{client.KindRecoverCheck, t.config})
	} else {
		t.do(TaskError{err})
	}
	for i := range t.bound {
		b := &t.bound[i]
		// An action that ends the daemon goes by the whole check, even if each copy is probed alone.
		goesByCheck := isAbout(*b) || !b.Action.Restarts()
		if goesByCheck && t.actionIsDue(b, goesDown) {
			t.act(b, err)
		}
	}
}

// act takes a service's action, and notes that it has.
func (t *Transition) act(b *boundService, err error) {
	rollsBack := b.Action.Restarts() && b.service.OnTrial
	b.restartAsked = b.restartsEachProcess() || rollsBack
	b.failedBetweenProcesses = false
	t.takeAction(*b, err)
}

// takeAction asks for a service's action, because of a probe's error.
func (t *Transition) takeAction(b boundService, err error) {
	t.do(TakeAction{Failure{
		Copy:            b.copy(),
		Generation:      b.service.Generation,
		RevisionReloads: b.service.RevisionReloads,
		Check:           t.config.Name,
		Action:          b.Action,
		PredatesReload:  b.failedBeforeReload,
		Reason:          fmt.Sprintf("check %q failed (%v)", t.config.Name, err),
		ConciseReason:   fmt.Sprintf("check %q failed (%s)", t.config.Name, phrase.Concise(err, b.Service)),
	}})
}

// findSuspicion returns what a bound service has to say of watched files that have just changed, or "".
func (t *Transition) findSuspicion() string {
	if b := t.firstBound(func(b boundService) bool { return t.now.Before(b.service.SuspectUntil) }); b != nil {
		return b.service.Suspicion
	}
	return ""
}

// actionIsDue reports whether a service's action must be taken now. "restart" is due once for each process,
// when the failures against that process reach the threshold. Any other action is due as the check goes
// down.
func (t *Transition) actionIsDue(b *boundService, goesDown bool) bool {
	canRestart := b.whyNoRestart() == ""
	processHasFailed := b.failures >= t.config.Threshold && !b.restartAsked
	switch b.Action {
	case plan.Restart:
		return canRestart && processHasFailed
	case plan.RestartOnce:
		// A revision on trial must be undone even if it came while the check was down.
		failsTrial := b.service.OnTrial && processHasFailed
		return canRestart && (goesDown || failsTrial)
	default:
		// Failures during a planned restart, such as a long drain, must not end the daemon. After those, it takes a
		// whole threshold of failures against the new process.
		isDue := goesDown
		if b.failedBetweenProcesses {
			isDue = !b.service.IsBeingReplaced && b.failures >= t.config.Threshold
		}
		return b.hasAction() && !b.spared && isDue
	}
}

// countAgainst counts a failure against a service's process, unless the process is too young. If the
// service's action is "restart" and this failure brings no restart nearer, countAgainst returns why.
// Otherwise it returns "".
func (t *Transition) countAgainst(b *boundService, began time.Time) string {
	b.failedBetweenProcesses = b.failedBetweenProcesses || b.service.IsBeingReplaced
	young := b.service.Generation > 0 && began.Before(b.countsFrom(t.config))
	// Another copy may be serving while this one is still starting.
	if !young && b.whyStarting(t.config, began) == "" {
		b.failures = min(b.failures+1, t.config.Threshold)
	}
	why := b.whyNoRestart()
	switch {
	case !b.restartsEachProcess():
	case why != "":
		return why
	case young && b.grace > 0:
		return fmt.Sprintf("service %q is in a grace time of %s", b.Service, b.grace)
	case young:
		return fmt.Sprintf("service %q started less than a period ago", b.Service)
	}
	return ""
}
