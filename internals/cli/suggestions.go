package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// remarkUnknown points out each of the names that no service or check has, with the nearest that does.
func (a *app) remarkUnknown(ctx context.Context, kind argKind, names []string) {
	if len(names) == 0 {
		return
	}
	known, err := namesOf(ctx, a.client, kind)
	if err != nil {
		return // the command itself reports that
	}
	noun := map[argKind]string{serviceArg: "service", checkArg: "check"}[kind]
	for _, arg := range names {
		for name := range strings.SplitSeq(arg, ",") { // as the daemon splits them
			if name != "" && !slices.Contains(known, name) && !slices.Contains(known, arg) {
				a.remark(fmt.Sprintf("No %s is named %q%s.", noun, name, nearest(name, known)))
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
	if n := len(call.completes); n > 0 && len(call.args) >= n {
		if kind := call.completes[n-1]; kind == serviceArg || kind == checkArg {
			a.remarkUnknown(ctx, kind, call.args[n-1:])
		}
	}
}
