package plan

import "slices"

// Pin says that a service has been rolled back, and so has other ports than the plan gives it. While the pin
// lasts, other services' references to those ports mean the ports that run.
type Pin struct {
	Service string
	// Failed is the plan's config of the service. The pin ends when the plan gives the service a new one.
	Failed *Config
	// Ports is nil to end a pin.
	Ports map[string]*Port
}

// WithPin returns the plan with a pin added, replaced or ended.
func (p *Plan) WithPin(pin Pin) (*Plan, error) {
	pinned := *p
	pinned.pins = slices.Clone(p.pins)
	i := slices.IndexFunc(p.pins, func(other Pin) bool { return other.Service == pin.Service })
	switch {
	case i < 0 && pin.Ports == nil:
		return p, nil
	case i < 0:
		pinned.pins = append(pinned.pins, pin)
	case pin.Ports == nil:
		pinned.pins = slices.Delete(pinned.pins, i, i+1)
	default:
		pinned.pins[i] = pin
	}
	return pinned.Restack(p.Layers)
}

// lastingPins returns the pins of the services whose failed config is still the plan's.
func (p *Plan) lastingPins() []Pin {
	return slices.DeleteFunc(slices.Clone(p.pins), func(pin Pin) bool {
		config := p.Configs[pin.Service]
		return config == nil || !config.SameProcess(pin.Failed)
	})
}
