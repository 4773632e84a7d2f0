package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/overlord/checkstate"
)

// Each probe makes the outer daemon rewrite its state file, so there are few.
const (
	// rarely is the period of a mirror that we prompt.
	rarely = 365 * 24 * time.Hour
	// often is that of one that must turn, where the outer daemon cannot refresh.
	often = 500 * time.Millisecond
	// mirrorPoll is the pause while a mirror has yet to turn.
	mirrorPoll = 50 * time.Millisecond
	// The check for a hang allows about as long a silence as Kubernetes would.
	watchPeriod, watchTimeout = 45 * time.Second, 10 * time.Second
)

// mirror keeps a check in the outer daemon for each of ours, which Kubernetes'
// probes and Juju's noticer go by. Each asks a port of ours how it is.
type mirror struct {
	outer   *client.Client
	checks  *checkstate.Manager
	address string
	// What the outer daemon can do with a check.
	canStop, canRefresh bool
	wake                chan struct{}

	mu     sync.Mutex
	images map[string]*image
}

// newMirror follows our checks, and listens for probes. It changes nothing in the outer daemon.
func newMirror(outer *client.Client, o *overlord.Overlord, checks []client.CheckInfo) (*mirror, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the outer daemon's probes: %w", err)
	}
	m := &mirror{outer: outer, checks: o.Checks, address: listener.Addr().String(), wake: make(chan struct{}, 1), images: make(map[string]*image)}
	for _, c := range checks {
		m.images[c.Name] = &image{inherited: c.Status == client.CheckDown, ours: checkstate.Summary{Level: c.Level}}
	}
	o.Checks.Follow(m.checkChanged)
	go serveProbes(listener, func(name string) bool {
		if name == ownName {
			o.Status() // which hangs if the daemon does
			m.nudge()
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.images[name] == nil || !m.images[name].failing
	})

	return m, nil
}

// watch starts the check for a hang, and learns from it what the outer daemon can do.
func (m *mirror) watch(ctx context.Context) error {
	if err := m.define(ctx, layer{}, map[string]definition{ownName: {level: client.LevelAlive, period: watchPeriod}}); err != nil {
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

func (m *mirror) unwatch(ctx context.Context) error {
	return m.define(ctx, layer{}, map[string]definition{ownName: switchedOff})
}

// define adds the checks to l, and l to the outer plan.
func (m *mirror) define(ctx context.Context, l layer, checks map[string]definition) error {
	l.Checks = make(map[string]check)
	var off []string
	for name, d := range checks {
		c := check{Override: "replace", Level: d.level, Period: d.period, Timeout: min(watchTimeout, d.period/10*9), Threshold: 1}
		c.HTTP.URL = "http://" + m.address + "/?check=" + url.QueryEscape(name)
		if d.off && m.canStop {
			c.Startup, off = client.StartupDisabled, append(off, name)
		}
		l.Checks[name] = c
	}
	if err := l.addTo(ctx, m.outer); err != nil {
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
		m.update(name, func(i *image) { i.follow(now) })
	}
}

func (m *mirror) update(name string, change func(*image)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.images[name] == nil {
		m.images[name] = new(image)
	}
	change(m.images[name])
	m.nudge()
}

func (m *mirror) nudge() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// run keeps the mirrors true for good. It sleeps while they all are.
func (m *mirror) run(report func(error)) {
	for {
		pause, err := m.step(context.Background(), layer{})
		if err != nil {
			pause, err = time.Second, fmt.Errorf("the outer daemon's checks do not follow ours: %w", err)
		}
		report(err)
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

// step brings each mirror nearer to its check, and adds l in the same layer. It
// returns when to look again, or 0 if only news can call for that.
func (m *mirror) step(ctx context.Context, l layer) (pause time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	infos, err := m.outer.Checks(ctx, client.CheckFilter{})
	if err != nil {
		return 0, err
	}
	changed, behind, pause := m.compare(infos)
	if len(changed)+len(l.Services)+len(l.LogTargets) > 0 {
		if err := m.define(ctx, l, changed); err != nil {
			return 0, err
		}
		for name, d := range changed {
			m.update(name, func(i *image) { i.defined = d })
		}
	}
	for name, failing := range behind {
		if err := m.prompt(ctx, name, failing); err != nil {
			return 0, err
		}
	}
	return pause, nil
}

// prompt has the outer daemon probe a mirror now.
func (m *mirror) prompt(ctx context.Context, name string, failing bool) error {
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
	for name, i := range m.images {
		switch want := i.advance(down[name], m.canRefresh, time.Now()); {
		case want != i.defined:
			changed[name] = want
		case i.inherited && down[name]:
			pause = cmp.Or(pause, time.Second)
		case i.inherited:
			m.confirm(name)
		case down[name] != i.failing:
			pause = mirrorPoll
			if m.canRefresh {
				behind[name] = i.failing
			}
		case i.turns > 0:
			pause = mirrorPoll
		}
	}
	return changed, behind, pause
}

// confirm follows an inherited check that has passed there. Ours probes first,
// or its stale verdict would be shown as a new outage.
func (m *mirror) confirm(name string) {
	go func() {
		_, _ = m.checks.Refresh(context.Background(), name) // whatever comes of it, we hear
		m.update(name, func(i *image) { i.inherited = false })
	}()
}
