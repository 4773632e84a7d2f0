package takeover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord"
)

// estate is what the outer daemon has, less our own entries.
type estate struct {
	plan       []byte
	services   []client.ServiceInfo
	checks     []client.CheckInfo
	identities map[string]*client.Identity
	// off is a layer that switches off its services and log targets.
	off layer
	// warnings say what could not be taken.
	warnings []string
}

// survey reads the estate once the outer daemon is at rest.
func survey(ctx context.Context, outer *client.Client) (e *estate, err error) {
	if err := settle(ctx, outer); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	e = new(estate)
	if e.plan, err = readPlan(ctx, outer); err != nil {
		return nil, err
	}
	if e.off, err = switchOff(e.plan); err != nil {
		return nil, err
	}
	if e.services, err = outer.Services(ctx); err != nil {
		return nil, err
	}
	if e.checks, err = outer.Checks(ctx, client.CheckFilter{}); err != nil {
		return nil, err
	}
	e.services = slices.DeleteFunc(e.services, func(s client.ServiceInfo) bool { return s.Name == ownName })
	e.checks = slices.DeleteFunc(e.checks, func(c client.CheckInfo) bool { return c.Name == ownName })
	if e.identities, err = outer.Identities(ctx); lacksRoute(err) {
		e.identities = nil
	} else if err != nil {
		return nil, err
	}
	e.restoreSecrets()
	return e, nil
}

// settle waits for the changes to services. Our own start is one of them, and
// until it ends an old outer daemon can neither stop us nor end with us.
func settle(ctx context.Context, outer *client.Client) error {
	changes, err := outer.Changes(ctx, client.ChangeFilter{})
	if err != nil {
		return err
	}
	for _, change := range changes {
		switch change.Kind {
		case client.KindStart, client.KindStop, client.KindRestart, client.KindReplan, client.KindAutostart:
			if _, err := outer.WaitChange(ctx, change.ID); err != nil && !errors.As(err, new(*client.ChangeFailedError)) {
				return err
			}
		default:
		}
	}
	return nil
}

func readPlan(ctx context.Context, outer *client.Client) ([]byte, error) {
	text, err := outer.Plan(ctx)
	if err != nil {
		return nil, err
	}
	var sections map[string]map[string]yaml.Node
	if err := yaml.Unmarshal([]byte(text), &sections); err != nil {
		return nil, err
	}
	for name, entries := range sections {
		if name == "services" || name == "checks" {
			delete(entries, ownName)
		}
		if len(entries) == 0 {
			delete(sections, name)
		}
	}
	return yaml.Marshal(sections)
}

func switchOff(plan []byte) (layer, error) {
	var entries struct {
		Services   map[string]service  `yaml:"services"`
		LogTargets map[string]struct{} `yaml:"log-targets"`
	}
	off := layer{Services: make(map[string]service), LogTargets: make(map[string]logTarget)}
	err := yaml.Unmarshal(plan, &entries)
	for name, s := range entries.Services {
		for check := range s.OnCheckFailure {
			s.OnCheckFailure[check] = "ignore"
		}
		off.Services[name] = service{Override: "merge", Startup: client.StartupDisabled, OnCheckFailure: s.OnCheckFailure}
	}
	for name := range entries.LogTargets {
		off.LogTargets[name] = logTarget{Override: "merge", Services: []string{"-all"}}
	}
	return off, err
}

// restoreSecrets fills in what the API hides from the outer daemon's state
// file, which our environment leads to. A secret that is not there is left out.
func (e *estate) restoreSecrets() {
	var saved map[string]*client.Identity
	for name, id := range e.identities {
		if id.Basic == nil && id.Cert == nil {
			continue
		}
		if saved == nil {
			saved = overlord.UpstreamIdentities(client.Dir())
		}
		if whole := saved[name]; whole != nil {
			id.Basic, id.Cert = whole.Basic, whole.Cert
			continue
		}
		e.warnings = append(e.warnings, fmt.Sprintf("the outer daemon's state file lacks the password or certificate of identity %q: add it again", name))
		if id.Basic, id.Cert = nil, nil; id.Local == nil {
			delete(e.identities, name)
		}
	}
}

// savePlan makes the outer plan our one layer file.
func (e *estate) savePlan(home string) error {
	dir := filepath.Join(home, "layers")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "001-outer-plan.yaml"), e.plan, 0o600)
}

func (e *estate) servicesIn(status client.ServiceStatus) (names []string) {
	for _, s := range e.services {
		if s.Current == status {
			names = append(names, s.Name)
		}
	}
	return names
}

func (e *estate) checksIn(statuses ...client.CheckStatus) (names []string) {
	for _, c := range e.checks {
		if slices.Contains(statuses, c.Status) {
			names = append(names, c.Name)
		}
	}
	return names
}
