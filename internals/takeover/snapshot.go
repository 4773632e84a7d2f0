package takeover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord"
	"github.com/pebble/pebble/internals/plan"
)

// snapshot is the outer daemon's state, without our own service and check.
type snapshot struct {
	plan       []byte
	services   []client.ServiceInfo
	checks     []client.CheckInfo
	identities map[string]*client.Identity
	// changes are those that start or stop services.
	changes []client.Change
	// warnings name the secrets that could not be read.
	warnings []string
}

func readSnapshot(ctx context.Context, outer *client.Client) (s *snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s = new(snapshot)
	if s.changes, err = serviceChanges(ctx, outer, client.ChangeFilter{Select: client.ChangesAll}); err != nil {
		return nil, err
	}
	if s.plan, err = readPlan(ctx, outer); err != nil {
		return nil, err
	}
	if s.services, err = outer.Services(ctx); err != nil {
		return nil, err
	}
	if s.checks, err = outer.Checks(ctx, client.CheckFilter{}); err != nil {
		return nil, err
	}
	s.services = slices.DeleteFunc(s.services, func(info client.ServiceInfo) bool { return info.Name == ownName })
	s.checks = slices.DeleteFunc(s.checks, func(info client.CheckInfo) bool { return info.Name == ownName })
	if s.identities, err = outer.Identities(ctx); err != nil && !lacksRoute(err) {
		return nil, err
	}
	s.restoreSecrets()
	return s, nil
}

// readIdleSnapshot waits until no service is being started or stopped. That includes
// ours: until its start ends, an old outer daemon can neither stop us nor exit with us.
func readIdleSnapshot(ctx context.Context, outer *client.Client) (*snapshot, error) {
	for {
		s, err := readSnapshot(ctx, outer)
		if err != nil {
			return nil, err
		}
		busy := slices.IndexFunc(s.changes, func(c client.Change) bool { return !c.Ready })
		if busy < 0 {
			return s, nil
		}
		if _, err := outer.WaitChange(ctx, s.changes[busy].ID); err != nil && !errors.As(err, new(*client.ChangeFailedError)) {
			return nil, err
		}
	}
}

func serviceChanges(ctx context.Context, outer *client.Client, filter client.ChangeFilter) ([]client.Change, error) {
	kinds := []client.ChangeKind{client.KindStart, client.KindStop, client.KindRestart, client.KindReplan, client.KindAutostart}
	changes, err := outer.Changes(ctx, filter)
	return slices.DeleteFunc(changes, func(c client.Change) bool { return !slices.Contains(kinds, c.Kind) }), err
}

// changedSince names what another client has changed, or returns "".
func (s *snapshot) changedSince(before *snapshot, ourChange string) string {
	known := map[string]bool{ourChange: true}
	for _, change := range before.changes {
		known[change.ID] = true
	}
	switch {
	case !bytes.Equal(s.plan, before.plan):
		return "plan"
	case slices.ContainsFunc(s.changes, func(c client.Change) bool { return !known[c.ID] }):
		return "services"
	case !reflect.DeepEqual(s.identities, before.identities):
		return "identities"
	}
	return ""
}

func readPlan(ctx context.Context, outer *client.Client) ([]byte, error) {
	text, err := outer.Plan(ctx)
	if err != nil {
		return nil, err
	}
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(text), &root); err != nil {
		return nil, fmt.Errorf("its plan is not valid YAML: %w", err)
	}
	restoreNewlines(&root, strings.Split(text, "\n"))
	var sections map[string]map[string]yaml.Node
	if err := root.Decode(&sections); err != nil {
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

// restoreNewlines puts back the first newline of each value that begins with one,
// which yaml.v3 drops when it writes a block. It gives such a block an explicit
// indent, as in "|4", and otherwise does so only if the value begins with a space.
func restoreNewlines(n *yaml.Node, lines []string) {
	if n.Style == yaml.LiteralStyle && n.Line <= len(lines) {
		header := lines[n.Line-1][strings.LastIndexByte(lines[n.Line-1], '|')+1:]
		if strings.ContainsAny(header, "123456789") && !strings.HasPrefix(n.Value, " ") {
			n.Value = "\n" + n.Value
		}
		n.Style = yaml.DoubleQuotedStyle // or we would drop it again
	}
	for _, child := range n.Content {
		restoreNewlines(child, lines)
	}
}

// disablingLayer switches off the plan's services and log targets.
func (s *snapshot) disablingLayer() (plan.Sections, error) {
	var entries struct {
		Services map[string]struct {
			OnCheckFailure map[string]plan.Action `yaml:"on-check-failure"`
		} `yaml:"services"`
		LogTargets map[string]struct{} `yaml:"log-targets"`
	}
	off := plan.Sections{Services: make(map[string]*plan.Service), LogTargets: make(map[string]*plan.LogTarget)}
	err := yaml.Unmarshal(s.plan, &entries)
	for name, service := range entries.Services {
		for check := range service.OnCheckFailure {
			service.OnCheckFailure[check] = plan.Ignore
		}
		off.Services[name] = &plan.Service{Override: plan.Merge, Startup: plan.Disabled, OnCheckFailure: service.OnCheckFailure}
	}
	for name := range entries.LogTargets {
		off.LogTargets[name] = &plan.LogTarget{Override: plan.Merge, Services: plan.Selectors{"-all"}}
	}
	return off, err
}

// restoreSecrets reads the passwords and certificates, which the API hides, from
// the outer daemon's state file. We have inherited its $PEBBLE.
func (s *snapshot) restoreSecrets() {
	var saved map[string]*client.Identity
	for name, id := range s.identities {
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
		s.warnings = append(s.warnings, fmt.Sprintf("the outer daemon's state file lacks the password or certificate of identity %q: add it again", name))
		if id.Basic, id.Cert = nil, nil; id.Local == nil {
			delete(s.identities, name)
		}
	}
}

// savePlan makes the outer plan our one layer file.
func (s *snapshot) savePlan(home string) error {
	dir := filepath.Join(home, "layers")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "001-outer-plan.yaml"), s.plan, 0o600)
}

func (s *snapshot) servicesIn(status client.ServiceStatus) (names []string) {
	for _, info := range s.services {
		if info.Current == status {
			names = append(names, info.Name)
		}
	}
	return names
}

func (s *snapshot) checksIn(statuses ...client.CheckStatus) (names []string) {
	for _, c := range s.checks {
		if slices.Contains(statuses, c.Status) {
			names = append(names, c.Name)
		}
	}
	return names
}
