package plan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/canonical/x-go/strutil/shlex"
	"pgregory.net/rapid"

	"github.com/pebble/pebble/internals/testutil"
)

// drawLayer draws a layer about two services and a check. Its plan may be invalid.
func drawLayer(t *rapid.T, label string) *Layer {
	fields := []string{
		"command: a", "command: 'b ${ports.p}'",
		"after: [x, y]", "after: [y, z]", "requires: [db]",
		"environment: {A: 1}", "environment: {A: '', B: 2}",
		"kill-delay: 0s", "kill-delay: 1s", "user: u",
		"ports: {p: 80}", "ports: {p: 81, q: 82}", "ports: {p: null}",
		"on-check-failure: {up: restart}", "on-check-failure: {up: ignore}",
		"ready: {delay: 1s}", "ready: {notify: true}",
		"files: {/a: {content: '', mode: 600}}", "files: {/a: {source: /s}, /b: null}", "files: {/a: null}",
		"files: {/b: {content: '${ports.p}', expand: true}}", "env-from: {A: /e}", "env-from: {A: null}",
	}
	entry := func(name string, fields []string) string {
		if !rapid.Bool().Draw(t, "mentioned") {
			return ""
		}
		key := func(field string) string { return strings.Split(field, ":")[0] }
		chosen := rapid.SliceOfNDistinct(rapid.SampledFrom(fields), 0, 4, key).Draw(t, "fields")
		override := rapid.SampledFrom([]Override{Merge, Merge, Merge, Merge, Replace, Remove}).Draw(t, "override")
		return fmt.Sprintf("  %s: {%s}\n", name, strings.Join(append(chosen, "override: "+string(override)), ", "))
	}
	checkFields := []string{"tcp: {port: 1}", "tcp: {port: '${ports.p}'}", "threshold: 5", "period: 1s", "timeout: 5s"}
	text := "services:\n" + entry("web", fields) + entry("db", fields) + "checks:\n" + entry("up", checkFields)
	layer, err := Parse(label, label, []byte(text))
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return layer
}

// baseLayer defines the two services and the check that drawLayer's layers refer to.
func baseLayer(t *rapid.T) *Layer {
	const text = "services: {web: {override: merge, command: w}, db: {override: merge, command: d}}\n" +
		"checks: {up: {override: merge, tcp: {port: 2}}}"
	layer, err := Parse("base", "base", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return layer
}

// mustAgree fails unless both plans are invalid, or both have the same configs.
func mustAgree(t *rapid.T, a, b *Plan, errA, errB error) {
	validA := errA == nil
	validB := errB == nil
	if validA != validB {
		t.Fatalf("one plan is valid and the other is not: %v; %v", errA, errB)
	}
	if errA != nil {
		return
	}
	if !maps.EqualFunc(a.Configs, b.Configs, sameConfig) || !maps.EqualFunc(a.CheckConfigs, b.CheckConfigs, sameCheck) {
		textA, _ := a.YAML()
		textB, _ := b.YAML()
		t.Fatalf("the plans differ:\n%s\n%s", textA, textB)
	}
}

// sameConfig compares what two configs were resolved to. The entries that they came from may differ in "override".
func sameConfig(a, b *Config) bool {
	resolved := func(c Config) Config {
		c.entry = nil
		c.precomputed = nil
		c.Checks = slices.Clone(c.Checks)
		for i := range c.Checks {
			c.Checks[i].Entry = nil
		}
		return c
	}
	return reflect.DeepEqual(resolved(*a), resolved(*b))
}

func sameCheck(a, b *CheckConfig) bool { return a.SameAs(b) && a.Enabled == b.Enabled }

// Adding, combining or removing a layer must give the same plan as stacking the resulting layers on an empty
// plan.
func TestAnUpdateDependsOnlyOnTheLayersAndLeavesTheOldPlanAlone(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		p, _ := new(Plan).Restack([]*Layer{baseLayer(t)})
		for range rapid.IntRange(1, 8).Draw(t, "updates") {
			layer := drawLayer(t, rapid.SampledFrom([]string{"one", "two", "three"}).Draw(t, "label"))
			before, _ := p.YAML()
			next, err := p.Add(layer, Placement{Combine: true})
			layers := Stack(p.Layers, layer)
			if i := indexOf(p.Layers, layer.Label); i >= 0 && rapid.Bool().Draw(t, "remove") {
				next, err = p.Remove(layer.Label)
				layers = slices.Concat(p.Layers[:i], p.Layers[i+1:])
			}
			fresh, freshErr := new(Plan).Restack(layers)
			mustAgree(t, next, fresh, err, freshErr)
			if after, _ := p.YAML(); string(after) != string(before) {
				t.Fatalf("an update modified the plan that it came from")
			}
			if err == nil {
				p = next
			}
		}
	})
}

func TestCombiningIsStackingAndRepeatingChangesNothing(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		base, lower, upper := baseLayer(t), drawLayer(t, "lower"), drawLayer(t, "upper")
		stacked, stackedErr := new(Plan).Restack([]*Layer{base, lower, upper})
		combined, err := new(Plan).Restack([]*Layer{base, lower.Combine(upper)})
		mustAgree(t, stacked, combined, stackedErr, err)
		repeated, err := new(Plan).Restack([]*Layer{base, lower, upper, upper})
		mustAgree(t, stacked, repeated, stackedErr, err)
	})
}

func TestLayersSurvivePrinting(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		layer := drawLayer(t, "layer")
		text, _ := layer.YAML()
		again, err := Parse("layer", "layer", text)
		if err != nil || !reflect.DeepEqual(again.Document, layer.Document) {
			t.Fatalf("%v, after printing\n%s", err, text)
		}
	})
}

// observable holds some of the values that go into a service's hash. They are drawn from a few characters,
// such as ":" and digits, that would make a careless encoding ambiguous.
type observable struct {
	Args      []string
	Env       map[string]string
	User, Dir string
}

func drawObservable(t *rapid.T) observable {
	word := rapid.StringOfN(rapid.SampledFrom([]rune("a1:= ")), 0, 2, -1)
	return observable{
		Args: rapid.SliceOfN(word, 0, 2).Draw(t, "args"),
		Env:  rapid.MapOfN(word, word, 0, 2).Draw(t, "env"),
		User: word.Draw(t, "user"),
		Dir:  word.Draw(t, "dir"),
	}
}

// effective returns the effective config of a service whose values are spread over layers in a random order.
func (o observable) effective(t *rapid.T) *Revision {
	parts := []*Service{
		{Command: Text(shlex.Join(append([]string{"run"}, o.Args...)))},
		{WorkingDir: o.Dir},
		{Summary: "live"},
		{Account: ServiceAccount{User: o.User}},
	}
	for _, key := range slices.Sorted(maps.Keys(o.Env)) {
		parts = append(parts, &Service{Environment: map[string]string{key: o.Env[key]}})
	}
	var layers []*Layer
	for _, part := range rapid.Permutation(parts).Draw(t, "order") {
		part.Override = Merge
		layer := &Layer{Label: fmt.Sprint(rapid.IntRange(0, 2).Draw(t, "layer"))}
		layer.Services = map[string]*Service{"web": part}
		layers = Stack(layers, layer)
	}
	p, err := new(Plan).Restack(layers)
	if err != nil {
		t.Fatal(err)
	}
	return p.Configs["web"].With(Contents{})
}

func TestHashesAreEqualExactlyWhenInputsAre(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		a, other := drawObservable(t), drawObservable(t)
		one, another := a.effective(t), a.effective(t)
		if one.Hash != another.Hash {
			t.Fatal("one config, layered in two ways, has two hashes")
		}
		for name, b := range map[string]observable{
			"command":     {other.Args, a.Env, a.User, a.Dir},
			"environment": {a.Args, other.Env, a.User, a.Dir},
			"user":        {a.Args, a.Env, other.User, a.Dir},
			"working-dir": {a.Args, a.Env, a.User, other.Dir},
		} {
			equal := slices.Equal(a.Args, b.Args) && maps.Equal(a.Env, b.Env) && a.User == b.User && a.Dir == b.Dir
			changed := b.effective(t).ChangedFrom(a.effective(t))
			isMisnamed := func(input string) bool { return !strings.HasPrefix(input, name) }
			reportedEqual := len(changed) == 0
			if equal != reportedEqual || slices.ContainsFunc(changed, isMisnamed) {
				t.Fatalf("a change of %s from %q to %q is named %q", name, a, b, changed)
			}
		}
	})
}
