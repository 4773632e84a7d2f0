package takeover

import (
	"cmp"
	"context"
	"errors"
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

// Each probe makes the outer daemon rewrite its state file, so there are few.
const (
	// idlePeriod is for a mirror that is probed only when we ask.
	idlePeriod = 365 * 24 * time.Hour
	// busyPeriod is for a failing one, where the outer daemon cannot probe on request.
	busyPeriod = 500 * time.Millisecond
	// mirrorPoll is the pause while a mirror lags behind its check.
	mirrorPoll = 50 * time.Millisecond
	// The check for a hang allows about as long a silence as Kubernetes would.
	hangPeriod, hangTimeout = 45 * time.Second, 10 * time.Second
)

// mirror keeps a check in the outer daemon for each of ours, which Kubernetes'
// probes and Juju's noticer go by. Each probes a loopback port of ours.
type mirror struct {
	outer    *client.Client
	overlord *overlord.Overlord
	address  string
	// downAtTakeover names the checks that began as inherited.
	downAtTakeover []string
	// What the outer daemon can do with a check.
	canStop, canRefresh bool
	wake                chan struct{}

	mu     sync.Mutex
	byName map[string]*mirrored
}

// newMirror follows our checks, and listens for probes. It changes nothing in the outer daemon.
func newMirror(outer *client.Client, o *overlord.Overlord, checks []client.CheckInfo) (*mirror, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the outer daemon's probes: %w", err)
	}
	m := &mirror{outer: outer, overlord: o, address: listener.Addr().String(), wake: make(chan struct{}, 1), byName: make(map[string]*mirrored)}
	for _, c := range checks {
		m.byName[c.Name] = &mirrored{inherited: c.Status == client.CheckDown, ours: checkstate.Summary{Level: c.Level}}
		if c.Status == client.CheckDown {
			m.downAtTakeover = append(m.downAtTakeover, c.Name)
		}
	}
	o.Checks.Follow(m.checkChanged)
	// It serves until the process ends, so that a shutdown fails no probe.
	server := http.Server{Handler: m, ReadTimeout: time.Second, MaxHeaderBytes: 16 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }() // if it ends, the check for a hang goes down
	return m, nil
}

// ServeHTTP answers a probe of the outer daemon's.
func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("check")
	if name == ownName {
		m.overlord.Status() // which hangs if the daemon does
		m.wakeUp()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if c := m.byName[name]; c != nil && c.failing {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// addHangCheck starts the check for a hang, and learns from it what the outer daemon can do.
func (m *mirror) addHangCheck(ctx context.Context) error {
	if err := m.define(ctx, plan.Sections{}, map[string]definition{ownName: {level: client.LevelAlive, period: hangPeriod}}); err != nil {
		return err
	}
	infos, err := m.outer.Checks(ctx, client.CheckFilter{Names: []string{ownName}})
	if err != nil {
		return err
	}
	m.canStop = len(infos) > 0 && infos[0].Startup != ""
	result, err := m.outer.RefreshCheck(ctx, ownName)
	if m.canRefresh = err == nil; result.Error != "" {
		return errors.New("the outer daemon cannot reach the new one: " + result.Error)
	} else if lacksRoute(err) {
		return nil
	}
	return err
}

func (m *mirror) disableHangCheck(ctx context.Context) error {
	return m.define(ctx, plan.Sections{}, map[string]definition{ownName: switchedOff})
}

// define adds the checks to a layer, and that to the outer plan.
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
		_, _ = m.outer.StopChecks(ctx, off...) // one that runs on has no level, and is not probed
	}
	return nil
}

// checkChanged is called under the check's lock, and never waits.
func (m *mirror) checkChanged(name string, now checkstate.Summary) {
	if name != ownName {
		m.update(name, func(c *mirrored) { c.follow(now) })
	}
}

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

// run never returns. It sleeps while every mirror agrees with its check.
func (m *mirror) run() {
	for {
		pause, err := m.step(context.Background(), plan.Sections{})
		if err != nil {
			pause, err = time.Second, fmt.Errorf("the outer daemon's checks do not follow ours: %w", err)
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

// step brings each mirror nearer to its check, in the same request that adds layer. It
// returns when to look again, or 0 to wait for a change to one of our checks.
func (m *mirror) step(ctx context.Context, layer plan.Sections) (pause time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m.reportInherited()
	infos, err := m.outer.Checks(ctx, client.CheckFilter{})
	if err != nil {
		return 0, err
	}
	changed, behind, pause := m.compare(infos)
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

// reportInherited keeps an inherited outage in the status, since our own check
// starts as up, and reads so until it has failed as often as its threshold.
func (m *mirror) reportInherited() {
	for _, name := range m.downAtTakeover {
		var outage error
		m.mu.Lock()
		if c := m.byName[name]; c.inherited && c.ours.Status != client.CheckDown {
			outage = fmt.Errorf("check %s was down before the takeover, and has not passed since", name)
		}
		m.mu.Unlock()
		m.overlord.Report(client.ReasonCheck, name, outage)
	}
}

// probeNow has the outer daemon probe a mirror now.
func (m *mirror) probeNow(ctx context.Context, name string, failing bool) error {
	result, err := m.outer.RefreshCheck(ctx, name)
	switch {
	case err != nil:
	case result.Info.Status == client.CheckInactive:
		_, err = m.outer.StartChecks(ctx, name)
	case (result.Error != "") != failing:
		err = fmt.Errorf("its probe of check %q did not reach this daemon", name)
	}
	return err
}

// compare returns the outer checks to define anew, and those to probe now,
// with whether that should fail.
func (m *mirror) compare(infos []client.CheckInfo) (changed map[string]definition, behind map[string]bool, pause time.Duration) {
	down := make(map[string]bool)
	for _, info := range infos {
		down[info.Name] = info.Status == client.CheckDown
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	changed, behind = make(map[string]definition), make(map[string]bool)
	if down[ownName] && m.canRefresh { // we hung, and have come back
		behind[ownName] = false
	}
	for name, c := range m.byName {
		switch want := c.advance(down[name], m.canRefresh, time.Now()); {
		case want != c.defined:
			changed[name] = want
		case c.inherited && down[name]:
			pause = cmp.Or(pause, time.Second)
		case c.inherited:
			m.confirm(name)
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

// confirm lets a mirror replace an inherited check that has passed there. Ours
// probes first, or its last failure would be shown as a new outage.
func (m *mirror) confirm(name string) {
	go func() {
		_, _ = m.overlord.Checks.Refresh(context.Background(), name) // checkChanged gets the result
		m.update(name, func(c *mirrored) { c.inherited = false })
	}()
}
