package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"gopkg.in/yaml.v3"
)

// This file turns a config or a check into text that can be saved, and back.

// Unresolved returns the service and its checks as the text of a layer, for Restore. No variable is expanded
// in it, so it holds nothing from env files or from the daemon's environment.
func (c *Config) Unresolved() ([]byte, error) {
	entry := *c.entry
	entry.OnCheckFailure = make(map[string]Action)
	checks := make(map[string]*Check)
	for _, check := range c.Checks {
		checks[check.Name] = check.Entry
		if check.Action != "" {
			entry.OnCheckFailure[check.Name] = check.Action
		}
	}
	sections := Sections{Services: map[string]*Service{c.Name: &entry}, Checks: checks}
	return (&Layer{Document: Document{Sections: sections}}).YAML()
}

// Restore resolves what Unresolved returned for a service, with the present environment of the daemon.
func (p *Plan) Restore(service string, text []byte) (*Config, error) {
	layer, err := Parse("saved", "saved revision", text)
	if err != nil {
		return nil, err
	}
	entry := layer.Services[service]
	if entry == nil {
		return nil, fmt.Errorf("it has no service %q", service)
	}
	return p.resolveApart(service, p.Environ.fillPorts(entry), layer.Checks, func(string) *Config { return nil })
}

// Text returns a check's definition as the text of a layer, for ParseCheck.
func (c *Check) Text(name string) ([]byte, error) {
	return (&Layer{Document: Document{Sections: Sections{Checks: map[string]*Check{name: c}}}}).YAML()
}

// ParseCheck reads what Check.Text returned.
func ParseCheck(name string, text []byte) (*Check, error) {
	layer, err := Parse("saved", "saved check", text)
	if err != nil {
		return nil, err
	}
	if layer.Checks[name] == nil {
		return nil, fmt.Errorf("it has no check %q", name)
	}
	return layer.Checks[name], nil
}

// Fingerprint identifies a revision together with what a trial judges it by, in a way that outlives the daemon.
func (r *Revision) Fingerprint() string {
	sum := sha256.New()
	// Fingerprints are saved, so this text must not change. A newer key is added only where it is set.
	ready, update := r.Ready, r.Update
	fmt.Fprintf(sum, "%s{%d %v %s %v} {%s %t %v}",
		r.Hash, ready.Kind, ready.Wait, ready.Check, ready.Port, update.Order, update.Rollback, update.Monitor)
	if ready.Delay != 0 || update.LimitsErrors {
		fmt.Fprint(sum, ready.Delay, update.LimitsErrors, update.MaxErrors)
	}
	for _, check := range r.Checks {
		// The error can be ignored, as a check that was parsed can always be printed.
		text, _ := yaml.Marshal(check.Entry)
		fmt.Fprint(sum, joinFields(check.Name, string(check.Action), string(text)))
	}
	return hex.EncodeToString(sum.Sum(nil))
}
