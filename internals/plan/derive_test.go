package plan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pebble/pebble/internals/testutil"
)

// drawEntry draws a layer of one service or check, which may name entries that only a later layer adds.
func drawEntry(t *rapid.T, label string) *Layer {
	service := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	check := rapid.SampledFrom([]string{"x", "y"})
	other := service.Draw(t, "other")
	bound := check.Draw(t, "bound")
	// KEYS stands for the keys that every service needs, and is replaced below.
	text := fmt.Sprintf("services: {%s: {%s}}", service.Draw(t, "service"), rapid.SampledFrom([]string{
		"override: remove",
		"KEYS",
		"KEYS, after: [" + other + "]",
		"KEYS, before: [" + other + "]",
		"KEYS, after: [a], before: [b]",
		"KEYS, requires: [" + other + "]",
		"KEYS, on-check-failure: {" + bound + ": restart}",
		"KEYS, ready: {check: " + bound + "}",
		"KEYS, ports: {p: 80}, listen: [p]",
		"KEYS, ports: {p: 81}",
		"KEYS, ready: {port: 80}",
		"KEYS, listen: [/run/s]",
		"KEYS, environment: {P: '${ports.p}'}",
	}).Draw(t, "keys"))
	if rapid.IntRange(0, 3).Draw(t, "kind") == 0 {
		text = fmt.Sprintf("checks: {%s: {%s}}", bound, rapid.SampledFrom([]string{
			"override: remove", "override: replace, tcp: {port: 80}", "override: replace, tcp: {port: '${ports.p}'}",
			"override: replace, exec: {command: run, service-context: " + other + "}",
		}).Draw(t, "keys"))
	}
	layer, err := Parse(label, label, []byte(strings.Replace(text, "KEYS", "override: merge, command: run", 1)))
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return layer
}

// A plan reuses the pointers of the previous plan's unchanged entries. It must still equal a plan that had no
// predecessor, and ChangedSince must name exactly the services whose configs differ.
func TestReusingPointersOnlyShowsWhatChanged(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		p := new(Plan)
		for i := range 30 {
			layer := drawEntry(t, fmt.Sprint("layer", i))
			next, err := p.Add(layer, Placement{})
			layers := Stack(p.Layers, layer)
			if len(p.Layers) > 0 && rapid.IntRange(0, 2).Draw(t, "remove") == 0 {
				gone := rapid.IntRange(0, len(p.Layers)-1).Draw(t, "gone")
				next, err = p.Remove(p.Layers[gone].Label)
				layers = slices.Concat(p.Layers[:gone], p.Layers[gone+1:])
			}
			fresh, freshErr := new(Plan).Restack(layers)
			mustAgree(t, next, fresh, err, freshErr)
			if err != nil {
				continue
			}
			sameBindings := maps.EqualFunc(next.Bindings, fresh.Bindings, slices.Equal)
			if !sameBindings || !maps.Equal(next.ordered, fresh.ordered) {
				t.Fatalf("bindings %v and order %v, but with no predecessor %v and %v",
					next.Bindings, next.ordered, fresh.Bindings, fresh.ordered)
			}
			recorded := next.ChangedSince(p)
			compared := slices.DeleteFunc([]string{"a", "b", "c", "d"}, func(name string) bool {
				return reflect.DeepEqual(next.Configs[name], p.Configs[name])
			})
			if !slices.Equal(recorded, compared) {
				t.Fatalf("%q are recorded as changed, but %q differ", recorded, compared)
			}
			p = next
		}
	})
}

func TestANewServiceCanCloseACycleThatItDoesNotMention(t *testing.T) {
	_, err := stack(
		"services: {a: {override: merge, command: a, after: [x], before: [b]}, "+
			"b: {override: merge, command: b, before: [x]}}",
		"services: {x: {override: merge, command: x}}")
	if err == nil || !strings.Contains(err.Error(), "a after x after b after a") {
		t.Fatalf("want the cycle, got %v", err)
	}
}

func TestALongerPeriodRestoresATimeoutThatWasCutShort(t *testing.T) {
	p, err := stack("checks: {up: {override: merge, tcp: {port: 1}, period: 1s, timeout: 5s}}",
		"checks: {up: {override: merge, period: 9s}}")
	if err != nil {
		t.Fatal(err)
	}
	if got := p.CheckConfigs["up"].Timeout; got != 5*time.Second {
		t.Fatalf("the timeout is %s, not 5s", got)
	}
}

// The hashes of released versions took the inputs in order of name, so any other order would change them.
func TestInputGroupsAreInOrderOfName(t *testing.T) {
	groups := (&Revision{Config: new(Config)}).inputs()
	for i, group := range groups[1:] {
		// A prefix that ends in a dot is followed by any key. Any other prefix is a whole name.
		before := groups[i].prefix
		interleaves := strings.HasSuffix(before, ".") && strings.HasPrefix(group.prefix, before)
		if group.prefix <= before || interleaves {
			t.Errorf("the inputs of %q do not all come after those of %q", group.prefix, before)
		}
	}
}

func TestMergedPairsAreThoseOfTheMergedMaps(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		word := rapid.StringOfN(rapid.SampledFrom([]rune("ab")), 0, 2, -1)
		var parts []Pairs
		whole := make(map[string]string)
		for _, part := range rapid.SliceOfN(rapid.MapOf(word, word), 0, 5).Draw(t, "parts") {
			parts = append(parts, PairsOf(part))
			maps.Copy(whole, part)
		}
		got, want := MergePairs(parts), PairsOf(whole)
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
