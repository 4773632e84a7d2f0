package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/pebble/pebble/client"
)

// allFound reports whether a listing's length shows that each name matched, which spares
// remarkUnknown its request. A name with a comma may stand for several.
func allFound(names []string, found int) bool {
	return found == len(names) && !strings.Contains(strings.Join(names, ""), ",")
}

// remarkUnknown points out each of the names that no service or check has, with the nearest that does.
func (a *app) remarkUnknown(ctx context.Context, kind string, names []string) {
	if len(names) == 0 {
		return
	}
	known, err := namesOf(ctx, a.client, kind)
	if err != nil {
		return // the command itself reports that
	}
	for _, arg := range names {
		for name := range strings.SplitSeq(arg, ",") { // as the daemon splits them
			if name != "" && !slices.Contains(known, name) && !slices.Contains(known, arg) {
				a.remark(fmt.Sprintf("No %s is named %q%s.", strings.ToLower(kind), name, nearest(name, known)))
			}
		}
	}
}

// nearest offers the most similar of the names, as the end of a sentence.
func nearest(name string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	distance := func(other string) int {
		name, other := strings.ToLower(name), strings.ToLower(other)
		if strings.Contains(other, name) {
			return 2
		}
		// Sorted letters favour a name in which two were swapped.
		letters := func(s string) string { return string(slices.Sorted(slices.Values([]rune(s)))) }
		return levenshtein.ComputeDistance(name, other) + levenshtein.ComputeDistance(letters(name), letters(other))
	}
	return fmt.Sprintf("; the nearest is %q", slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }))
}

// explainRefusal adds remarks to the daemon's refusal of a command's names.
func (a *app) explainRefusal(ctx context.Context, call invocation) {
	for i, placeholder := range call.placeholders() {
		if (placeholder == serviceArg || placeholder == checkArg) && i < len(call.args) {
			a.remarkUnknown(ctx, placeholder, call.args[i:])
		}
	}
}

// namesOf lists the daemon's things of one kind.
func namesOf(ctx context.Context, c *client.Client, kind string) ([]string, error) {
	switch kind {
	case serviceArg:
		services, err := c.Services(ctx)
		return mapped(services, func(s client.ServiceInfo) string { return s.Name }), err
	case checkArg:
		checks, err := c.Checks(ctx, client.CheckFilter{})
		return mapped(checks, func(c client.CheckInfo) string { return c.Name }), err
	case layerArg:
		layers, err := c.Layers(ctx)
		return mapped(layers, func(l client.LayerInfo) string { return l.Label }), err
	}
	identities, err := c.Identities(ctx)
	return slices.Collect(maps.Keys(identities)), err
}
