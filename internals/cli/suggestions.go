package cli

// This file tells the user when a name on the command line matches nothing, and suggests the name that was
// probably meant.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/pebble/pebble/client"
)

// allFound reports whether the length of a listing proves that every name matched, so that the caller can
// skip reportUnknown and the request that it makes. The length proves nothing if a name has a comma,
// because the daemon reads that as several names.
func allFound(names []string, found int) bool {
	return found == len(names) && !strings.Contains(strings.Join(names, ""), ",")
}

// reportUnknown prints a remark for each name that the daemon does not know, with the most similar name
// that it does know. kind is the placeholder for the names, such as serviceArg.
func (a *app) reportUnknown(ctx context.Context, kind string, names []string) {
	if len(names) == 0 {
		return
	}
	known, err := namesOf(ctx, a.client, kind)
	if err != nil {
		// The remarks are optional. If the daemon is failing, the command's own request reports that.
		return
	}
	for _, arg := range names {
		if slices.Contains(a.matchedPatterns, arg) {
			continue
		}
		// The daemon splits an argument at commas, so each part is looked up.
		for name := range strings.SplitSeq(arg, ",") {
			if name != "" && !slices.Contains(known, name) && !slices.Contains(known, arg) {
				a.printStderr(fmt.Sprintf("No %s is named %q%s.", strings.ToLower(kind), name, nearest(name, known)))
			}
		}
	}
}

// nearest returns the end of a sentence that suggests the most similar of the names, or "" if there are no
// names.
func nearest(name string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	distance := func(other string) int {
		name, other := strings.ToLower(name), strings.ToLower(other)
		// A name that contains what was typed counts as close, however much longer it is.
		if strings.Contains(other, name) {
			return 2
		}
		// The distance between the sorted letters is added, which favours a name in which two letters were
		// swapped.
		letters := func(s string) string { return strings.Join(slices.Sorted(strings.SplitSeq(s, "")), "") }
		return levenshtein.ComputeDistance(name, other) + levenshtein.ComputeDistance(letters(name), letters(other))
	}
	closest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
	return fmt.Sprintf("; the nearest is %q", closest)
}

// explainRefusal runs after the daemon has refused a command. It remarks on any of the command's service or
// check names that do not exist, as those are a likely cause.
func (a *app) explainRefusal(ctx context.Context, call invocation) {
	for i, placeholder := range call.placeholders() {
		namesServiceOrCheck := placeholder == serviceArg || placeholder == checkArg
		if namesServiceOrCheck && i < len(call.args) {
			a.reportUnknown(ctx, placeholder, call.args[i:])
		}
	}
}

// namesOf asks the daemon for the names of its services, checks, layers or identities. kind is the
// placeholder for them.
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
