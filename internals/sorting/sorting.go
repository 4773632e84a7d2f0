// Package sorting sorts slices of structs, as the like functions of package slices do. Go compiles those once more for
// each struct type, which adds some 20 kB to the binary each time. These share the one copy in package sort. For
// pointers, strings and numbers, and where speed matters, use package slices.
package sorting

import (
	"iter"
	"slices"
	"sort"
)

// Sort is slices.SortFunc.
func Sort[T any](list []T, compare func(a, b T) int) {
	sort.Slice(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}

// Stable is slices.SortStableFunc.
func Stable[T any](list []T, compare func(a, b T) int) {
	sort.SliceStable(list, func(i, j int) bool { return compare(list[i], list[j]) < 0 })
}

// Sorted is slices.SortedFunc.
func Sorted[T any](items iter.Seq[T], compare func(a, b T) int) []T {
	list := slices.Collect(items)
	Sort(list, compare)
	return list
}
