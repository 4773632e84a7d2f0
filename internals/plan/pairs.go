package plan

import (
	"cmp"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// Pairs is the contents of a map, in order of key. It is immutable, so configs that watch the same files can
// share one Pairs, which is sorted only once.
type Pairs []pair

type pair struct{ key, value string }

// PairsOf returns the contents of a map, sorted by key.
func PairsOf(values map[string]string) Pairs {
	pairs := make(Pairs, 0, len(values))
	for key, value := range values {
		pairs = append(pairs, pair{key, value})
	}
	sorting.Sort(pairs, func(a, b pair) int { return strings.Compare(a.key, b.key) })
	return pairs
}

// MergePairs returns the pairs of all parts. Where two parts have a key, the later part wins.
func MergePairs(parts []Pairs) Pairs {
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	lower, upper := MergePairs(parts[:len(parts)/2]), MergePairs(parts[len(parts)/2:])
	merged := make(Pairs, 0, len(lower)+len(upper))
	zip(lower, upper, func(inLower, inUpper *pair) { merged = append(merged, *cmp.Or(inUpper, inLower)) })
	return merged
}

// differingKeys returns the keys that only one list has, or whose values differ.
func differingKeys(a, b Pairs) (keys []string) {
	zip(a, b, func(inA, inB *pair) {
		if inA == nil || inB == nil || inA.value != inB.value {
			keys = append(keys, cmp.Or(inA, inB).key)
		}
	})
	return keys
}

// zip visits each key of two lists in order, with nil for a list that lacks the key.
func zip(a, b Pairs, visit func(inA, inB *pair)) {
	for len(a)+len(b) > 0 {
		bothRemain := len(a) > 0 && len(b) > 0
		aComesFirst := bothRemain && a[0].key < b[0].key
		switch {
		case bothRemain && a[0].key == b[0].key:
			visit(&a[0], &b[0])
			a, b = a[1:], b[1:]
		case len(b) == 0, aComesFirst:
			visit(&a[0], nil)
			a = a[1:]
		default:
			visit(nil, &b[0])
			b = b[1:]
		}
	}
}
