package plan

import (
	"hash/maphash"
	"iter"
	"reflect"
	"slices"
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
	bucket := m.bucket(bucketOf(name))
	if i, found := slices.BinarySearchFunc(bucket, pair[*T]{key: name}, byKey); found {
		return bucket[i].value
	}
	return nil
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
func (m Map[T]) Names() []string { return m.ChangedSince(Map[T]{}) }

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
