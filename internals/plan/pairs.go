package plan

import (
	"cmp"
	"slices"
)

// Pairs is a map's contents in order of key. It is immutable, so the configs
// that watch the same files can share one, which is sorted once.
type Pairs struct{ sorted []pair }

type pair struct{ key, value string }

func byKey(a, b pair) int { return cmp.Compare(a.key, b.key) }

// PairsOf sorts a map.
func PairsOf(values map[string]string) Pairs {
	return pairsOf(values, func(value string) string { return value })
}

func pairsOf[V any](values map[string]V, text func(V) string) Pairs {
	pairs := make([]pair, 0, len(values))
	for key, value := range values {
		pairs = append(pairs, pair{key, text(value)})
	}
	slices.SortFunc(pairs, byKey)
	return Pairs{pairs}
}

// MergePairs returns the pairs of all parts. Where keys clash, the later part wins.
func MergePairs(parts []Pairs) Pairs {
	switch len(parts) {
	case 0:
		return Pairs{}
	case 1:
		return parts[0]
	}
	lower, upper := MergePairs(parts[:len(parts)/2]).sorted, MergePairs(parts[len(parts)/2:]).sorted
	merged := make([]pair, 0, len(lower)+len(upper))
	zip(lower, upper, func(l, u *pair) { merged = append(merged, *cmp.Or(u, l)) })
	return Pairs{merged}
}

// zip visits each key of two sorted lists in order, with nil for a list that lacks it.
func zip(a, b []pair, visit func(a, b *pair)) {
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
