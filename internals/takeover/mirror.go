// This file makes the outer daemon's checks follow ours. The outer daemon is the daemon that this program takes over,
// and that keeps running beside ours. Kubernetes' probes, and the agent of the Juju orchestrator until it reconnects,
// still talk to the outer daemon. So each of our checks has a mirror there: an HTTP check of the same name and level,
// which probes a loopback port of ours. We fail that probe while our own check is down.
//
// An outage is "inherited" if the outer daemon's own check was already down at the takeover. A "flip" is a change of
// our check between up and down. A mirror replays the flips one by one, so that a short outage is not lost.
//
// Two more outer checks have no check of ours behind them. The hang check goes down if our daemon stops answering
// (hangcheck.go), and the readiness check while a service with "health: ready" is not ready (readiness.go).

package takeover

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
)

// Each probe makes the outer daemon rewrite its state file, so mirrors are probed as seldom as possible.
const (
	// idlePeriod is the period of a mirror that is in effect probed only when we ask for a refresh.
	idlePeriod = 365 * 24 * time.Hour
	// busyPeriod is the period of a failing mirror, if the outer daemon is too old to probe on request.
	busyPeriod = 500 * time.Millisecond
	// mirrorPoll is the pause between two steps while a mirror lags behind our check.
	mirrorPoll = 50 * time.Millisecond
)

// mirror maintains the mirrors of all our checks in the outer daemon.
type mirror struct {
	outer    *client.Client
	overlord *overlord.Overlord
	// address is the loopback address that the outer checks probe.
	address string
	// downAtTakeover names the outer daemon's own checks that were down when the takeover began.
	downAtTakeover []string
	// canStop and canRefresh say whether the outer daemon is new enough to stop a check, and to probe one on request.
	canStop, canRefresh bool
	// hangCheck is how the hang check was last defined.
	hangCheck definition
	// wake makes run take another step.
	wake chan struct{}

	// mu guards byName and its values.
	mu     sync.Mutex
	byName map[string]*mirrored
}

// newMirror subscribes to the changes of our checks, and listens for the outer daemon's probes. The argument checks
// lists the checks that the outer daemon had before the takeover. Nothing is changed in the outer daemon yet.
func newMirror(outer *client.Client, o *overlord.Overlord, checks []client.CheckInfo) (*mirror, error) {
	listener, err := listenForProbes()
	if err != nil {
		return nil, err
	}
	m := &mirror{
		outer:    outer,
		overlord: o,
		address:  listener.Addr().String(),
		wake:     make(chan struct{}, 1),
		byName:   make(map[string]*mirrored),
	}
	for _, c := range checks {
		m.byName[c.Name] = &mirrored{inherited: c.Status == client.CheckDown, ours: checkstate.Summary{Level: c.Level}}
		if c.Status == client.CheckDown {
			m.downAtTakeover = append(m.downAtTakeover, c.Name)
		}
	}
	o.Checks.Follow(m.checkChanged)
	// The server runs until the process ends, so that no outer probe fails during our daemon's shutdown.
	server := http.Server{
		Handler:        m,
		ReadTimeout:    time.Second,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       log.New(io.Discard, "", 0),
	}
	server.SetKeepAlivesEnabled(false)
	// An error from Serve needs no handling here, because the hang check then goes down.
	go func() { _ = server.Serve(listener) }()
	return m, nil
}

func listenForProbes() (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the outer daemon's probes: %w", err)
	}
	return listener, nil
}

// ServeHTTP answers the outer daemon's probe of a mirror, or of the hang check.
func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("check")
	if name == ownName {
		m.answerHangCheck()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.byName[name]
	if c != nil && c.failing {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// define puts the checks into layer, and adds that layer to the outer daemon's plan.
func (m *mirror) define(ctx context.Context, layer plan.Sections, checks map[string]definition) error {
	layer.Checks = make(map[string]*plan.Check)
	var off []string
	for name, d := range checks {
		layer.Checks[name] = &plan.Check{
			Override:  plan.Replace,
			Level:     plan.Level(d.level),
			Period:    &d.period,
			Timeout:   new(min(hangTimeout, d.period/10*9)),
			Threshold: 1,
			HTTP:      &plan.HTTPCheck{URL: "http://" + m.address + "/?check=" + url.QueryEscape(name)},
		}
		if d.off && m.canStop {
			layer.Checks[name].Startup = plan.Disabled
			off = append(off, name)
		}
	}
	if err := addLayer(ctx, m.outer, layer); err != nil {
		return err
	}
	if len(off) > 0 {
		// A failure does no harm. A check that keeps running has no level now, and its period is too long to matter.
		_, _ = m.outer.StopChecks(ctx, off...)
	}
	return nil
}

// checkChanged records the new state of one of our checks. It is called under that check's lock, so it must not wait.
func (m *mirror) checkChanged(name string, now checkstate.Summary) {
	if name != ownName && name != readinessName {
		m.update(name, func(c *mirrored) { c.follow(now) })
	}
}

// update changes the record of one check under the lock, and has run take another step.
func (m *mirror) update(name string, change func(*mirrored)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byName[name] == nil {
		m.byName[name] = new(mirrored)
	}
	change(m.byName[name])
	m.wakeUp()
}

func (m *mirror) wakeUp() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// run keeps the mirrors up to date, and never returns. It sleeps for as long as every mirror agrees with our check.
func (m *mirror) run() {
	for {
		pause, err := m.step(context.Background(), plan.Sections{})
		if err != nil {
			pause = time.Second
			err = fmt.Errorf("the outer daemon's checks do not follow ours: %w", err)
		}
		m.overlord.Report(client.ReasonDaemon, "mirror", err)
		var again <-chan time.Time
		if pause > 0 {
			again = time.After(pause)
		}
		select {
		case <-m.wake:
		case <-again:
		}
	}
}

// step brings each mirror one step nearer to the state of our check. The services and log targets in layer are added to
// the outer plan in the same request as any new definitions of checks. It returns how long to wait before the next
// step, or 0 if nothing is left to do until one of our checks changes.
func (m *mirror) step(ctx context.Context, layer plan.Sections) (pause time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m.reportInherited()
	infos, err := m.outer.Checks(ctx, client.CheckFilter{})
	if err != nil {
		return 0, err
	}
	down := make(map[string]bool)
	for _, info := range infos {
		down[info.Name] = info.Status == client.CheckDown
	}
	if down[ownName] {
		if err := m.reviveHangCheck(ctx); err != nil {
			return 0, err
		}
	}
	changed, behind, pause := m.compare(down)
	if len(changed)+len(layer.Services)+len(layer.LogTargets) > 0 {
		if err := m.define(ctx, layer, changed); err != nil {
			return 0, err
		}
		for name, d := range changed {
			m.update(name, func(c *mirrored) { c.defined = d })
		}
	}
	for name, failing := range behind {
		if err := m.probeNow(ctx, name, failing); err != nil {
			return 0, err
		}
	}
	return pause, nil
}

// reportInherited shows in our daemon's status that a check was down at the takeover and has not passed since. Our own
// check would not show that, because it starts as up, and stays up until its failures reach the threshold.
func (m *mirror) reportInherited() {
	for _, name := range m.downAtTakeover {
		var outage error
		m.mu.Lock()
		c := m.byName[name]
		if c.inherited && c.ours.Status != client.CheckDown {
			outage = fmt.Errorf("check %s was down before the takeover, and has not passed since", name)
		}
		m.mu.Unlock()
		m.overlord.Report(client.ReasonCheck, name, outage)
	}
}

// probeNow has the outer daemon probe a mirror at once, and starts the mirror if it is stopped there. It returns an
// error unless the probe fails exactly when failing is true.
func (m *mirror) probeNow(ctx context.Context, name string, failing bool) error {
	result, err := m.outer.RefreshCheck(ctx, name)
	failed := result.Error != ""
	switch {
	case err != nil:
	case result.Info.Status == client.CheckInactive:
		_, err = m.outer.StartChecks(ctx, name)
	case failed != failing:
		err = fmt.Errorf("its probe of check %q did not reach this daemon", name)
	}
	return err
}

// compare compares our checks with the outer daemon's, of which down has those that are down. It returns the outer
// checks that need a new definition, and those that need a probe, each with whether that probe should fail. The pause
// is the same as that of step.
func (m *mirror) compare(
	down map[string]bool,
) (changed map[string]definition, behind map[string]bool, pause time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed = make(map[string]definition)
	behind = make(map[string]bool)
	for name, c := range m.byName {
		want := c.advance(down[name], m.canRefresh, time.Now())
		switch {
		case want != c.defined:
			changed[name] = want
		case c.inherited && down[name]:
			// The outer daemon still runs its own check, and only polling shows when that check passes.
			pause = cmp.Or(pause, time.Second)
		case c.inherited:
			m.endInheritedOutage(name)
		case down[name] != c.failing:
			pause = mirrorPoll
			if m.canRefresh {
				behind[name] = c.failing
			}
		case c.flips > 0:
			pause = mirrorPoll
		}
	}
	return changed, behind, pause
}

// endInheritedOutage lets a mirror replace the outer daemon's own check, now that the outer check has passed. Our check
// is probed first. Otherwise its last failure would be mirrored as a new outage.
func (m *mirror) endInheritedOutage(name string) {
	go func() {
		// The result of the probe arrives through checkChanged.
		_, _ = m.overlord.Checks.Refresh(context.Background(), name)
		m.update(name, func(c *mirrored) { c.inherited = false })
	}()
}
