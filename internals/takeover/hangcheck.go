// This file has the hang check. It is a check of the level "alive" in the outer daemon, which is the daemon that this
// program takes over. It goes down if our daemon stops answering, so that Kubernetes restarts the container. It has the
// same name as our service there (ownName).

package takeover

import (
	"context"
	"errors"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

const (
	// With this period and timeout, the hang check tolerates about as long a silence as Kubernetes would.
	hangPeriod  = 45 * time.Second
	hangTimeout = 10 * time.Second
	// verdictDelay is how long the outer daemon gets to record the result of a probe that we have answered.
	verdictDelay = time.Second
)

// addHangCheck defines the hang check in the outer daemon, and tries it to learn what that daemon can do with checks.
func (m *mirror) addHangCheck(ctx context.Context) error {
	if err := m.defineHangCheck(ctx, definition{level: client.LevelAlive, period: hangPeriod}); err != nil {
		return err
	}
	infos, err := m.outer.Checks(ctx, client.CheckFilter{Names: []string{ownName}})
	if err != nil {
		return err
	}
	// Only a daemon that can stop checks reports their "startup" field.
	m.canStop = len(infos) > 0 && infos[0].Startup != ""
	result, err := m.outer.RefreshCheck(ctx, ownName)
	m.canRefresh = err == nil
	if result.Error != "" {
		return errors.New("the outer daemon cannot reach the new one: " + result.Error)
	}
	if lacksRoute(err) {
		return nil
	}
	return err
}

func (m *mirror) defineHangCheck(ctx context.Context, d definition) error {
	err := m.define(ctx, plan.Sections{}, map[string]definition{ownName: d})
	if err == nil {
		m.hangCheck = d
	}
	return err
}

// answerHangCheck returns once our daemon has been seen to work.
func (m *mirror) answerHangCheck() {
	// Status needs the managers' locks, so it blocks if our daemon hangs, and the probe then times out.
	m.overlord.Status()
	// The answer may come too late, and the next step then finds the hang check down.
	time.AfterFunc(verdictDelay, m.wakeUp)
}

// reviveHangCheck brings the hang check up again after our daemon has recovered from a hang. If that waited for the
// next probe, Kubernetes would kill a container that works.
func (m *mirror) reviveHangCheck(ctx context.Context) error {
	if m.canRefresh {
		return m.probeNow(ctx, ownName, false)
	}
	// An outer daemon that cannot probe on request resets a check whose definition changes.
	changed := definition{level: client.LevelAlive, period: hangPeriod}
	if changed == m.hangCheck {
		changed.period += time.Millisecond
	}
	return m.defineHangCheck(ctx, changed)
}
