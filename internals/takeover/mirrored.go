package takeover

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
)

const (
	// maxFlips bounds how far a mirror lags behind a check that flaps.
	maxFlips = 4
	// shortestOutage gives Juju time to handle the first notice of a recover-check
	// change. If the change were Done by then, check-recovered would fire twice.
	shortestOutage = 500 * time.Millisecond
)

// mirrored is one check of ours, and the state of its copy in the outer daemon.
type mirrored struct {
	ours checkstate.Summary
	// failing is what the mirror's probes are told. It replays our check's
	// flips, each once the outer check shows the last, so a short outage is not lost.
	failing bool
	flips   int       // between up and down, yet to be replayed
	downAt  time.Time // when the outer check was first seen down, if it is
	defined definition
	// inherited means that the outer daemon's own check was down at the takeover.
	// It stays until that outage ends, as Juju takes a new definition for a recovery.
	inherited bool
}

// definition is what varies in an outer check. It is zero until we have defined it.
type definition struct {
	level  client.CheckLevel
	period time.Duration
	off    bool
}

var switchedOff = definition{period: idlePeriod, off: true}

func (c *mirrored) follow(now checkstate.Summary) {
	if (now.Status == client.CheckDown) != (c.ours.Status == client.CheckDown) {
		if c.flips++; c.flips > maxFlips {
			c.flips -= 2
		}
	}
	if c.inherited {
		c.flips %= 2 // the outer check is already down for this outage
		c.inherited = !now.Passed && now.Status != client.CheckInactive && now.Level == c.ours.Level
	}
	c.ours = now
}

// advance replays the next flip if the outer check shows the last one, and
// returns how that check should be defined.
func (c *mirrored) advance(downThere, canRefresh bool, now time.Time) definition {
	if !downThere {
		c.downAt = time.Time{}
	} else if c.downAt.IsZero() {
		c.downAt = now
	}
	isMirror := c.defined != definition{}
	if isMirror && c.flips > 0 && downThere == c.failing && now.Sub(c.downAt) >= shortestOutage {
		c.failing, c.flips = !c.failing, c.flips-1
	}
	switch {
	case c.inherited, isMirror && downThere: // a new definition would end the outage
		return c.defined
	case c.failing && !canRefresh:
		return definition{level: c.ours.Level, period: busyPeriod}
	case c.failing, c.ours.Status == client.CheckUp, c.ours.Status == client.CheckDown:
		return definition{level: c.ours.Level, period: idlePeriod}
	}
	return switchedOff
}
