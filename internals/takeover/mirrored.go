// This file has the rules for one mirror, which is the check in the outer daemon that shows the state of one of our
// checks. The outer daemon is the daemon that this program takes over, and that keeps running beside ours. The rules do
// no I/O. mirror.go carries them out.

package takeover

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
)

const (
	// maxFlips bounds how far a mirror can lag behind a check that flaps. Past it, whole outages are skipped.
	maxFlips = 4
	// shortestOutage is how long a mirror stays down at least. When a check goes down, the outer daemon begins a
	// recover-check change, and the Juju orchestrator needs time to handle the first notice of that change. If the
	// change were Done by then, Juju would fire its check-recovered hook twice.
	shortestOutage = 500 * time.Millisecond
)

// mirrored is one of our checks, together with the state of its mirror in the outer daemon.
type mirrored struct {
	// ours is the latest state of our check.
	ours checkstate.Summary
	// failing is true while the mirror's probes are made to fail. It replays our check's flips between up and down, and
	// moves to the next flip only when the outer check shows the last one, so that a short outage is not lost.
	failing bool
	// flips counts the flips of our check that have yet to be replayed.
	flips int
	// downAt is when the outer check was first seen to be down. It is zero while that check is up.
	downAt time.Time
	// defined is how we last defined the outer check. It is zero until we have done so.
	defined definition
	// inherited is true if the outer daemon's own check was down at the takeover, and that outage has not ended. The
	// outer check keeps its old definition meanwhile, because Juju mistakes a new definition for a recovery.
	inherited bool
}

// definition holds the parts of an outer check's definition that differ between mirrors, or over time.
type definition struct {
	level  client.CheckLevel
	period time.Duration
	off    bool
}

// switchedOff is the mirror of a check that is stopped or removed. Upstream Pebble cannot remove a check from
// its plan.
var switchedOff = definition{period: idlePeriod, off: true}

// follow records a new state of our check.
func (c *mirrored) follow(now checkstate.Summary) {
	wasDown := c.ours.Status == client.CheckDown
	isDown := now.Status == client.CheckDown
	if isDown != wasDown {
		c.flips++
		if c.flips > maxFlips {
			// Skipping two flips leaves out one outage, and the replay still ends in the right state.
			c.flips -= 2
		}
	}
	if c.inherited {
		// The outer check is already down for this outage, so a whole outage of ours must not be replayed after it.
		c.flips %= 2
		// The inherited outage ends when our check passes, is stopped, or gets another level.
		c.inherited = !now.Passed && now.Status != client.CheckInactive && now.Level == c.ours.Level
	}
	c.ours = now
}

// advance replays the next flip, if the outer check shows the last one. It returns how the outer check should now be
// defined. outerIsDown is the outer check's present state.
func (c *mirrored) advance(outerIsDown, canRefresh bool, now time.Time) definition {
	if !outerIsDown {
		c.downAt = time.Time{}
	} else if c.downAt.IsZero() {
		c.downAt = now
	}
	isMirror := c.defined != definition{}
	showsLastFlip := outerIsDown == c.failing && now.Sub(c.downAt) >= shortestOutage
	if isMirror && c.flips > 0 && showsLastFlip {
		c.failing = !c.failing
		c.flips--
	}
	showsOutage := isMirror && outerIsDown
	switch {
	case c.inherited, showsOutage:
		// A new definition would reset the outer check to up, which would end the outage too early.
		return c.defined
	case c.failing && !canRefresh:
		return definition{level: c.ours.Level, period: busyPeriod}
	case c.failing, c.ours.Status == client.CheckUp, c.ours.Status == client.CheckDown:
		return definition{level: c.ours.Level, period: idlePeriod}
	}
	return switchedOff
}
