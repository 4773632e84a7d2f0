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

// snapshot is the outer daemon's state at one moment, without the service and the check that the takeover adds to it.
// The outer daemon is the daemon that this program takes over, and that keeps running beside ours.
type snapshot struct {
	// plan is the combined plan, as YAML.
	plan       []byte
	services   []client.ServiceInfo
	checks     []client.CheckInfo
	identities map[string]*client.Identity
	// changes holds only the changes that start or stop services.
	changes []client.Change
	// warnings are for our daemon to record once it runs. They tell of secrets that could not be read, for example.
	warnings []string
}

func readSnapshot(ctx context.Context, outer *client.Client) (s *snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s = new(snapshot)
	s.changes, err = serviceChanges(ctx, outer, client.ChangeFilter{Select: client.ChangesAll})
	if err != nil {
		return nil, err
	}
	s.plan, err = readPlan(ctx, outer)
	if err != nil {
		return nil, err
	}
	s.services, err = outer.Services(ctx)
	if err != nil {
		return nil, err
	}
	s.checks, err = outer.Checks(ctx, client.CheckFilter{})
	if err != nil {
		return nil, err
	}
	s.services = slices.DeleteFunc(s.services, func(info client.ServiceInfo) bool { return info.Name == ownName })
	s.checks = slices.DeleteFunc(s.checks, func(info client.CheckInfo) bool { return info.Name == ownName })
	s.identities, err = outer.Identities(ctx)
	if err != nil && !lacksRoute(err) {
		return nil, err
	}
	s.restoreSecrets()
	return s, nil
}

// readIdleSnapshot waits until the outer daemon is not starting or stopping any service, and then returns a snapshot.
// That includes our own service: until its start has ended, an old outer daemon can neither stop it nor exit with it.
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
		_, err = outer.WaitChange(ctx, s.changes[busy].ID)
		if err != nil && !errors.As(err, new(*client.ChangeFailedError)) {
			return nil, err
		}
	}
}

// serviceChanges lists the outer daemon's changes that match filter and that start or stop services.
func serviceChanges(ctx context.Context, outer *client.Client, filter client.ChangeFilter) ([]client.Change, error) {
	kinds := []client.ChangeKind{
		client.KindStart, client.KindStop, client.KindRestart, client.KindReplan, client.KindAutostart,
	}
	changes, err := outer.Changes(ctx, filter)
	return slices.DeleteFunc(changes, func(c client.Change) bool { return !slices.Contains(kinds, c.Kind) }), err
}

// changedSince names the part of the outer daemon that another client has changed since the snapshot before, or returns
// "". isOwn tells the changes that the takeover itself has caused.
func (s *snapshot) changedSince(before *snapshot, isOwn func(client.Change) bool) string {
	known := make(map[string]bool)
	for _, change := range before.changes {
		known[change.ID] = true
	}
	switch {
	case !bytes.Equal(s.plan, before.plan):
		return "plan"
	case slices.ContainsFunc(s.changes, func(c client.Change) bool { return !known[c.ID] && !isOwn(c) }):
		return "services"
	case !reflect.DeepEqual(s.identities, before.identities):
		return "identities"
	}
	return ""
}

// readPlan returns the outer daemon's plan as YAML, without the service and the check that the takeover adds.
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

// restoreNewlines repairs the values that begin with a newline. The outer daemon prints its plan with yaml.v3, which
// drops that first newline when it writes the value as a literal block. Such a block can be recognized by its explicit
// indent, as in "|4". The only other blocks that yaml.v3 gives an explicit indent are those that begin with a space.
func restoreNewlines(n *yaml.Node, lines []string) {
	if n.Style == yaml.LiteralStyle && n.Line <= len(lines) {
		header := lines[n.Line-1][strings.LastIndexByte(lines[n.Line-1], '|')+1:]
		if strings.ContainsAny(header, "123456789") && !strings.HasPrefix(n.Value, " ") {
			n.Value = "\n" + n.Value
		}
		// If the value stayed a literal block, our own yaml.Marshal would drop the newline again.
		n.Style = yaml.DoubleQuotedStyle
	}
	for _, child := range n.Content {
		restoreNewlines(child, lines)
	}
}

// disablingLayer returns a layer for the outer daemon that switches off the plan's services and log targets. It also
// keeps a failing check from acting on those services there.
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
		off.Services[name] = &plan.Service{
			Override:       plan.Merge,
			Startup:        plan.Disabled,
			OnCheckFailure: service.OnCheckFailure,
		}
	}
	for name := range entries.LogTargets {
		off.LogTargets[name] = &plan.LogTarget{Override: plan.Merge, Services: plan.Selectors{"-all"}}
	}
	return off, err
}

// restoreSecrets fills in the passwords and certificates of identities, which the API hides, from the outer daemon's
// state file. That file is in $PEBBLE, a variable that this process has inherited from the outer daemon.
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
			id.Basic = whole.Basic
			id.Cert = whole.Cert
			continue
		}
		s.warnings = append(s.warnings, fmt.Sprintf(
			"the outer daemon's state file lacks the password or certificate of identity %q: add it again", name))
		id.Basic = nil
		id.Cert = nil
		if id.Local == nil {
			delete(s.identities, name)
		}
	}
}

// savePlan writes the outer daemon's plan as the one layer file in home, which is our daemon's $PEBBLE.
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
