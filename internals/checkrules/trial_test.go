package checkrules

import (
	"errors"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

type trialSuite struct{}

var _ = Suite(&trialSuite{})

// probing redefines the check, so that it probes another endpoint.
func (w *world) probing(endpoint string) *world {
	edit := func(p *plan.CheckConfig) {
		p.Endpoint = endpoint
		p.Entry = &plan.Check{TCP: &plan.TCPCheck{Host: endpoint}}
	}
	return w.define(edit, restarts("web"))
}

// passingUnderRollback returns a world whose check passes for a service that asks for rollback.
func passingUnderRollback() *world {
	w := bound()
	w.wantsRollback = true
	return w.probing("old").pass()
}

func (w *world) states() (states []client.State) {
	for _, reason := range w.Reasons(w.now) {
		states = append(states, reason.Status)
	}
	return states
}

func (*trialSuite) TestADefinitionThatNeverPassesIsTakenBack(c *C) {
	w := passingUnderRollback().probing("typo")
	c.Check(w.states(), DeepEquals, []client.State{client.StateStarting})
	c.Check(w.saved.TCP.Host, Equals, "old")
	w.fail(threshold)
	c.Check(w.config.Endpoint, Equals, "old")
	c.Check(w.actions, HasLen, 0)
	c.Check(w.changes, HasLen, 0, Commentf("Juju hears of no outage"))
	c.Check(w.pass().states(), DeepEquals, []client.State{client.StateDegraded})
	c.Check(w.probing("typo").config.Endpoint, Equals, "old", Commentf("the same plan changes nothing"))
	c.Check(w.probing("old").states(), HasLen, 0)
	c.Check(w.saved, IsNil)
}

func (*trialSuite) TestOnePassEndsTheTrial(c *C) {
	w := passingUnderRollback().probing("new").pass().fail(threshold)
	c.Check(w.config.Endpoint, Equals, "new")
	c.Check(w.actions, DeepEquals, []string{"restart web 1"})
	c.Check(w.saved, IsNil)
}

func (*trialSuite) TestASecondMistakeGoesBackToTheDefinitionThatPassed(c *C) {
	w := passingUnderRollback().probing("typo").fail(1).probing("worse").fail(threshold)
	c.Check(w.config.Endpoint, Equals, "old")
}

func (*trialSuite) TestWhatHasNoTrial(c *C) {
	for why, w := range map[string]*world{
		"the service does not ask for rollback": bound().probing("old").pass(),
		"the old definition was failing":        passingUnderRollback().fail(1),
	} {
		w.probing("typo").fail(threshold)
		c.Check(w.actions, DeepEquals, []string{"restart web 1"}, Commentf("%s", why))
	}
}

func (*trialSuite) TestAChangeWhileTheCheckOrItsServiceIsStoppedHasATrial(c *C) {
	for stopped, w := range map[string]*world{
		"check":   passingUnderRollback().stopCheck().probing("typo"),
		"service": passingUnderRollback().stopService("web").fail(threshold).probing("typo").fail(1).started("web"),
	} {
		w.fail(threshold)
		c.Check(w.config.Endpoint, Equals, "old", Commentf("%s", stopped))
		c.Check(w.actions, HasLen, 0, Commentf("%s", stopped))
	}
}

func (*trialSuite) TestFailuresWithNoProcessDoNotShortenATrial(c *C) {
	w := passingUnderRollback().stopService("web").probing("new").fail(threshold).started("web").fail(threshold - 1)
	c.Check(w.config.Endpoint, Equals, "new")
	c.Check(w.fail(1).config.Endpoint, Equals, "old")
	c.Check(w.actions, HasLen, 0)
}

func (*trialSuite) TestARejectionIsLiftedAfterAnOutageThatBothSaw(c *C) {
	w := passingUnderRollback().probing("new").fail(2 * threshold)
	c.Check(w.actions, DeepEquals, []string{"restart web 1"})
	c.Check(w.restarted().config.Endpoint, Equals, "old")
	c.Check(w.pass().config.Endpoint, Equals, "new")
}

func (*trialSuite) TestATrialOfTheCheckDoesNotHideAFailingRevision(c *C) {
	w := passingUnderRollback().spawn("web", Service{OnTrial: true}).pass().probing("new").fail(threshold)
	c.Check(w.actions, HasLen, 0)
	c.Check(w.fail(1).actions, DeepEquals, []string{"restart web 2"})
}

func (*trialSuite) TestARevisionThatComesDuringTheTrialFallsWithTheDefinition(c *C) {
	newRevision := Service{NewRevision: true, OnTrial: true}
	w := passingUnderRollback().probing("new").fail(threshold-1).spawn("web", newRevision).fail(threshold - 1)
	c.Check(w.actions, HasLen, 0, Commentf("the revision is owed a whole threshold"))
	c.Check(w.fail(1).actions, DeepEquals, []string{"restart web 2"})
	c.Check(w.config.Endpoint, Equals, "old")

	w.spawn("web", Service{NewRevision: true}).fail(threshold).pass()
	c.Check(w.actions, HasLen, 1, Commentf("the last good revision is spared"))
	w.spawn("web", newRevision).fail(threshold)
	c.Check(w.actions, DeepEquals, []string{"restart web 2", "restart web 4"}, Commentf("a bad fix is undone too"))
}

func (*trialSuite) TestADefinitionThatFailedByItselfUndoesNoRevision(c *C) {
	w := passingUnderRollback().probing("typo").fail(threshold).pass()
	w.spawn("web", Service{NewRevision: true, OnTrial: true}).fail(threshold)
	c.Check(w.actions, HasLen, 0)
	c.Check(w.config.Endpoint, Equals, "old")
}

func (*trialSuite) TestAReloadTriesARejectedDefinitionAgain(c *C) {
	w := passingUnderRollback().probing("new").fail(threshold).pass()
	reloaded := w.services["web"]
	reloaded.Reloads++
	c.Check(w.set("web", reloaded).config.Endpoint, Equals, "new")
}

func (*trialSuite) TestANewRevisionIsProbedAtOnceAndOnlyAPassCounts(c *C) {
	w := bound().pass().after(time.Second).spawn("web", Service{NewRevision: true, OnTrial: true, Ready: true})
	c.Check(w.extra, Equals, w.now)
	w.on(Probed(Probe{Run: w.run, Began: w.now, Extra: true, Err: errors.New("refused")}))
	c.Check(w.consecutive, Equals, 0)
	c.Check(w.states(), DeepEquals, []client.State{client.StateStarting})
	w.on(Probed(Probe{Run: w.run, Began: w.now, Extra: true}))
	c.Check(w.states(), HasLen, 0)
}

func (*trialSuite) TestNoProbeCountsWhileTwoProcessesShareASocket(c *C) {
	w := bound().fail(1)
	overlap := w.services["web"]
	overlap.SharesSocket = true
	w.set("web", overlap).fail(threshold).pass()
	c.Check(w.consecutive, Equals, 1)
	began := w.now
	w.after(time.Second).spawn("web", Service{TookOver: true, Ready: true})
	w.on(Probed(Probe{Run: w.run, Began: began}))
	c.Check(w.consecutive, Equals, 1, Commentf("the probe began during the overlap"))
}

func (*trialSuite) TestAProcessThatTookOverIsNotWarmingUp(c *C) {
	slow := func(p *plan.CheckConfig) { p.StartPeriod = time.Minute }
	w := newWorld(slow, restarts("web")).started("web")
	c.Check(w.WarmsUp(w.now), Equals, true)
	c.Check(w.pass().spawn("web", Service{TookOver: true}).WarmsUp(w.now), Equals, false)
}

// addedUnderRollback returns a world whose check has just been bound to a running service that asks for rollback.
func addedUnderRollback() *world {
	w := newWorld(nil).started("web")
	w.wantsRollback = true
	return w.probing("typo")
}

func (*trialSuite) TestAnAddedCheckThatNeverPassesIsInactiveUntilItDoes(c *C) {
	w := addedUnderRollback().fail(3 * threshold)
	c.Check(w.actions, HasLen, 0)
	c.Check(w.changes, HasLen, 0)
	c.Check(w.Status(), Equals, client.CheckInactive)
	c.Check(w.states(), DeepEquals, []client.State{client.StateDegraded})
	c.Check(w.probing("worse").fail(3*threshold).actions, HasLen, 0)

	c.Check(w.pass().Status(), Equals, client.CheckUp)
	c.Check(w.states(), HasLen, 0)
	c.Check(w.fail(threshold).actions, DeepEquals, []string{"restart web 1"})
}

func (*trialSuite) TestAnAddedCheckFallsWithTheRevisionThatFollowsIt(c *C) {
	w := addedUnderRollback().spawn("web", Service{NewRevision: true, OnTrial: true}).fail(threshold)
	c.Check(w.actions, DeepEquals, []string{"restart web 2"})
	c.Check(w.spawn("web", Service{NewRevision: true}).fail(3*threshold).actions, HasLen, 1)
}

func (*trialSuite) TestARejectionIsLiftedAfterAnOutageTooShortToTripTheOldDefinition(c *C) {
	w := passingUnderRollback().probing("new").fail(threshold + 1)
	c.Check(w.config.Endpoint, Equals, "old")
	c.Check(w.pass().config.Endpoint, Equals, "new")
}

func (*trialSuite) TestRestartOnceUndoesEachRevisionInAnOutage(c *C) {
	w := newWorld(nil, plan.Binding{Service: "web", Action: plan.RestartOnce}).started("web").fail(threshold)
	c.Check(w.restarted().fail(2*threshold).actions, HasLen, 1)
	w.spawn("web", Service{NewRevision: true, OnTrial: true}).fail(2 * threshold)
	c.Check(w.actions, DeepEquals, []string{"restart-once web 1", "restart-once web 3"})
}
