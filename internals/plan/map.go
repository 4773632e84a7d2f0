package plan

import (
	"cmp"
	"hash/maphash"
	"iter"
	"reflect"
	"slices"
	"strings"
)

// bucketCount keeps a bucket to about 150 entries in the largest plan.
const bucketCount = 64

var hashSeed = maphash.MakeSeed()

// Map is an immutable map of names to entries. The zero Map is empty.
//
// Its entries are spread over buckets, and a Map that is made from another shares
// those that did not change. So adding an entry, and finding what was added, cost
// little in a plan of any size.
type Map[T any] struct {
	buckets [][]pair[*T] // each in order of name
}

// MapOf returns a Map with the given entries.
func MapOf[T any](entries map[string]*T) Map[T] { return Map[T]{}.With(entries) }

func bucketOf(name string) int { return int(maphash.String(hashSeed, name) % bucketCount) }

func (m Map[T]) bucket(i int) []pair[*T] {
	if m.buckets == nil {
		return nil
	}
	return m.buckets[i]
}

// Get returns the entry with a name, or nil.
func (m Map[T]) Get(name string) *T {
	if m.buckets == nil {
		return nil
	}
	return lookUp(m.buckets[bucketOf(name)], name)
}

// All yields the entries, in no order.
func (m Map[T]) All() iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		for _, bucket := range m.buckets {
			for _, entry := range bucket {
				if !yield(entry.key, entry.value) {
					return
				}
			}
		}
	}
}

// Names lists the entries' names, in no order.
func (m Map[T]) Names() []string {
	names := make([]string, 0, m.Len())
	for name := range m.All() {
		names = append(names, name)
	}
	return names
}

// Len counts the entries.
func (m Map[T]) Len() (n int) {
	for _, bucket := range m.buckets {
		n += len(bucket)
	}
	return n
}

// With returns m with some entries set, or removed if they are nil. One that
// equals m's keeps m's address, so comparing pointers shows what has changed.
func (m Map[T]) With(entries map[string]*T) Map[T] {
	changes := make(map[int][]pair[*T]) // by bucket
	for name, entry := range entries {
		if old := m.Get(name); old != entry && !reflect.DeepEqual(old, entry) {
			i := bucketOf(name)
			changes[i] = append(changes[i], pair[*T]{name, entry})
		}
	}
	if len(changes) == 0 {
		return m
	}
	buckets := make([][]pair[*T], bucketCount)
	copy(buckets, m.buckets)
	for i, changed := range changes {
		slices.SortFunc(changed, byKey)
		buckets[i] = slices.DeleteFunc(mergeSorted(buckets[i], changed), func(entry pair[*T]) bool { return entry.value == nil })
	}
	return Map[T]{buckets}
}

// ChangedSince names the entries that are new, gone, or at another address than in old.
func (m Map[T]) ChangedSince(old Map[T]) (names []string) {
	for i := range bucketCount {
		now, was := m.bucket(i), old.bucket(i)
		if shared := len(now) > 0 && len(was) > 0 && &now[0] == &was[0]; !shared {
			names = append(names, differingKeys(now, was)...)
		}
	}
	return names
}

// Pairs is a map's contents in order of key. It is immutable, so the configs
// that watch the same files can share one, which is sorted once.
type Pairs []pair[string]

// pair is an item of Pairs, or of a Map's bucket. Both are in order of key.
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

// lookUp returns the value of a key in a sorted list, or the zero value.
func lookUp[V comparable](sorted []pair[V], key string) (value V) {
	if i, found := slices.BinarySearchFunc(sorted, key, func(p pair[V], key string) int { return strings.Compare(p.key, key) }); found {
		value = sorted[i].value
	}
	return value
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
		case len(a) > 0 && len(b) > 0 && a[0].key == b[0].key:
			visit(&a[0], &b[0])
			a, b = a[1:], b[1:]
		case len(b) == 0 || len(a) > 0 && a[0].key < b[0].key:
			visit(&a[0], nil)
			a = a[1:]
		default:
			visit(nil, &b[0])
			b = b[1:]
		}
	}
}
