// Package sorting sorts with one copy of the algorithm. slices.SortFunc is
// compiled anew for each element type, at some 25 kB a time, and the whole
// binary stays resident in every container.
package sorting

import "sort"

// By sorts items in place and returns them. Equal items keep their order.
func By[S ~[]E, E any](items S, compare func(a, b E) int) S {
	sort.SliceStable(items, func(i, j int) bool { return compare(items[i], items[j]) < 0 })
	return items
}
