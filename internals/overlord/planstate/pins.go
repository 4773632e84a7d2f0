package planstate

import (
	"sync"

	"github.com/pebble/pebble/internals/plan"
)

// pinQueue holds the pins that have been asked for and not yet applied, in order.
type pinQueue struct {
	mu   sync.Mutex
	pins []plan.Pin
}

// Pin makes a new plan in which a rolled-back service's ports are pinned, or no longer are. It changes no layer,
// so it is not saved, and is no step for a revert. It returns at once, as its caller is one of those that a new
// plan waits for.
func (m *Manager) Pin(pin plan.Pin) {
	m.pinning.mu.Lock()
	defer m.pinning.mu.Unlock()
	m.pinning.pins = append(m.pinning.pins, pin)
	go m.applyPins()
}

func (m *Manager) applyPins() {
	m.updating.Lock()
	defer m.updating.Unlock()
	m.pinning.mu.Lock()
	pins := m.pinning.pins
	m.pinning.pins = nil
	m.pinning.mu.Unlock()

	p := m.Plan()
	for _, pin := range pins {
		pinned, err := p.WithPin(pin)
		if err != nil {
			m.opts.Log.Printf("Warning: other services cannot follow the ports of service %q: %v", pin.Service, err)
			continue
		}
		p = pinned
	}
	// The listeners are told even if nothing has changed, as starts may be waiting for the outcome of a pin.
	m.adopt(draft{plan: p, sources: m.sources})
}
