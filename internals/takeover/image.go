package takeover

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
)

const (
	// maxTurns bounds how far a mirror lags behind a check that flaps.
	maxTurns = 4
	// shortestOutage lets Juju see that a recovery has not ended yet. If it read
	// the end at the notice of the beginning, it would fire its hook twice.
	shortestOutage = 500 * time.Millisecond
)

// image is one check of ours, and its mirror in the outer daemon.
type image struct {
	ours checkstate.Summary
	// failing is what the mirror's probes are told. It turns as the check did,
	// each time that the outer daemon has caught up, so a short outage is shown too.
	failing bool
	turns   int       // yet to be shown
	downAt  time.Time // when the outer check was first seen down, if it is
	defined definition
	// inherited means that the outer daemon's own check was down at the takeover.
	// It stays until that outage ends, as Juju takes a new definition for a recovery.
	inherited bool
}

// definition is what varies in an outer check. Its zero value is one that is not ours.
type definition struct {
	level  client.CheckLevel
	period time.Duration
	off    bool
}

var switchedOff = definition{period: rarely, off: true}

func (i *image) follow(now checkstate.Summary) {
	if (now.Status == client.CheckDown) != (i.ours.Status == client.CheckDown) {
		if i.turns++; i.turns > maxTurns {
			i.turns -= 2
		}
	}
	if i.inherited {
		i.turns %= 2 // the outer check's one outage stands for ours
		i.inherited = !now.Passed && now.Status != client.CheckInactive && now.Level == i.ours.Level
	}
	i.ours = now
}

// advance takes the next turn if the last is shown, and returns what the outer
// check should be.
func (i *image) advance(downThere, canRefresh bool, now time.Time) definition {
	if !downThere {
		i.downAt = time.Time{}
	} else if i.downAt.IsZero() {
		i.downAt = now
	}
	ours := i.defined != definition{}
	if ours && i.turns > 0 && downThere == i.failing && now.Sub(i.downAt) >= shortestOutage {
		i.failing, i.turns = !i.failing, i.turns-1
	}
	switch {
	case i.inherited, ours && downThere:
		return i.defined
	case i.failing && !canRefresh:
		return definition{level: i.ours.Level, period: often}
	case i.failing, i.ours.Status == client.CheckUp, i.ours.Status == client.CheckDown:
		return definition{level: i.ours.Level, period: rarely}
	}
	return switchedOff
}
