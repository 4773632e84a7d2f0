package plan

import (
	"cmp"
	"slices"
	"strings"
)

// Pairs is a map's contents in order of key. It is immutable, so the configs
// that watch the same files can share one, which is sorted once.
type Pairs []pair[string]

type pair[V comparable] struct {
	key   string
	value V
}

func byKey[V comparable](a, b pair[V]) int { return strings.Compare(a.key, b.key) }

// PairsOf sorts a map.
func PairsOf(values map[string]string) Pairs {
	pairs := make(Pairs, 0, len(values))
	for key, value := range values {
		pairs = append(pairs, pair[string]{key, value})
	}
	slices.SortFunc(pairs, byKey)
	return pairs
}

// MergePairs returns the pairs of all parts. Where keys clash, the later part wins.
func MergePairs(parts []Pairs) Pairs {
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	return mergeSorted(MergePairs(parts[:len(parts)/2]), MergePairs(parts[len(parts)/2:]))
}

// mergeSorted returns a new list, with upper laid over lower.
func mergeSorted[V comparable](lower, upper []pair[V]) []pair[V] {
	merged := make([]pair[V], 0, len(lower)+len(upper))
	zip(lower, upper, func(l, u *pair[V]) { merged = append(merged, *cmp.Or(u, l)) })
	return merged
}

// differingKeys returns the keys that only one list has, or whose values differ.
func differingKeys[V comparable](a, b []pair[V]) (keys []string) {
	zip(a, b, func(a, b *pair[V]) {
		if a == nil || b == nil || a.value != b.value {
			keys = append(keys, cmp.Or(a, b).key)
		}
	})
	return keys
}

// zip visits each key of two sorted lists in order, with nil for a list that lacks it.
func zip[V comparable](a, b []pair[V], visit func(a, b *pair[V])) {
	for len(a)+len(b) > 0 {
		switch {
		case len(b) == 0 || len(a) > 0 && a[0].key < b[0].key:
			visit(&a[0], nil)
			a = a[1:]
		case len(a) == 0 || b[0].key < a[0].key:
			visit(nil, &b[0])
			b = b[1:]
		default:
			visit(&a[0], &b[0])
			a, b = a[1:], b[1:]
		}
	}
}
