package servstate

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
)

// autoReplanSettle lets layers that arrive together, or a replan that follows
// one, make a single restart.
const autoReplanSettle = 250 * time.Millisecond

// autoReplanner replans the services with "auto-replan" once they are stale.
type autoReplanner struct {
	mu      sync.Mutex
	timer   *time.Timer // nil while nothing is due
	due     map[string]bool
	tried   map[string]string // the hash that was last attempted, while it is still wanted
	stopped bool
}

// ConfigMayHaveChanged forgets a preflight's refusal of some other config, and
// has a service replanned soon if it asks for that and turns out to be stale. It
// does not block.
func (m *Manager) ConfigMayHaveChanged(name string) {
	config := m.plan.Load().Configs[name]
	if config == nil {
		return
	}
	m.forgetOldRefusal(config)
	if !config.AutoReplan {
		return
	}
	a := &m.auto
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil && !a.stopped {
		a.due, a.timer = make(map[string]bool), time.AfterFunc(autoReplanSettle, m.autoReplan)
	}
	if a.timer != nil {
		a.due[name] = true
	}
}

func (m *Manager) forgetOldRefusal(config *plan.Config) {
	o := m.owner(config.Name)
	if o == nil {
		return
	}
	last := o.snapshot.Load().verdict
	if last.err == nil {
		return
	}
	if want, _ := m.cachedEffective(config); want != nil && !last.isOn(want) {
		go o.send(lapsed{last.config})
	}
}

func (m *Manager) autoReplan() {
	scope := m.takeStale()
	if len(scope) == 0 {
		return
	}
	change, err := m.replan(m.withHeldBack(scope))
	if err != nil {
		return // the daemon is shutting down
	}
	<-change.Done()
	m.WarnIfFailed(change)
}

// WarnIfFailed raises a warning about a change that no client was waiting for.
func (m *Manager) WarnIfFailed(change *state.Change) {
	info := change.Info()
	if _, failures, _ := strings.Cut(info.Err, "\n- "); failures != "" && !m.closing.Load() {
		m.opts.State.Warn(fmt.Sprintf("The daemon's own %s failed: %s", info.Kind, failures))
	}
}

// takeStale returns the due services that are stale with a hash not yet tried.
func (m *Manager) takeStale() (names []string) {
	a, p := &m.auto, m.plan.Load()
	a.mu.Lock()
	defer a.mu.Unlock()
	tried := make(map[string]string)
	for name, hash := range a.tried {
		if !a.due[name] && p.Configs[name] != nil {
			tried[name] = hash
		}
	}
	for name := range a.due {
		config, s := p.Configs[name], m.snapshotOf(name)
		if config == nil || !config.AutoReplan || !s.wantsNewConfig(config) {
			continue
		}
		if want, err := m.cachedEffective(config); err != nil {
			m.opts.State.Warn(fmt.Sprintf("Service %q cannot be replanned: %v", name, err))
		} else if want != nil && (s.active == nil || want.Hash != s.active.Hash) {
			tried[name] = want.Hash
			if a.tried[name] != want.Hash {
				names = append(names, name)
			}
		}
	}
	a.timer, a.due, a.tried = nil, nil, tried
	return names
}

// wantsNewConfig reports whether the service is as it is by its own doing, and
// not by a request: then a new config is a reason to replan it.
func (s *service) wantsNewConfig(config *plan.Config) bool {
	switch {
	case s.rests(jobDone):
		return config.Enabled
	case s.rests(unspawnable):
		return s.active != nil || len(config.EnvFiles) > 0
	}
	return s.alive() || s.retrying() || s.phase == failed
}

// withHeldBack adds the services that were not started for want of those named.
func (m *Manager) withHeldBack(names []string) []string {
	heldBack := make(map[string][]string)
	for _, s := range m.standings(nil) {
		if s.rests(held) {
			heldBack[s.heldBy] = append(heldBack[s.heldBy], s.name)
		}
	}
	for i := 0; i < len(names); i++ {
		name := names[i]
		names = append(names, heldBack[name]...)
		delete(heldBack, name)
	}
	return names
}

func (a *autoReplanner) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
