package supervise

import (
	"reflect"
	"unsafe"
)

// census counts the values that can be reached from a core, which are those that the garbage collector must keep.
type census struct {
	// seen has the pointers that have been followed, because services and processes point to each other.
	seen map[unsafe.Pointer]bool
	// objects counts, by type, the values of this package that are pointed to.
	objects map[reflect.Type]int
	// longest is the greatest length of a slice or a map.
	longest int
}

var ownPackage = reflect.TypeFor[Core]().PkgPath()

// walk counts all that can be reached from a value. It stays out of the types of other packages, such as the plan,
// because the core does not decide their size.
func (n *census) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() || v.Type().Elem().PkgPath() != ownPackage || n.seen[v.UnsafePointer()] {
			return
		}
		n.seen[v.UnsafePointer()] = true
		n.objects[v.Type().Elem()]++
		n.walk(v.Elem())
	case reflect.Interface:
		n.walk(v.Elem())
	case reflect.Struct:
		if v.Type().PkgPath() == ownPackage {
			for _, field := range v.Fields() {
				n.walk(field)
			}
		}
	case reflect.Slice:
		n.longest = max(n.longest, v.Len())
		// The collector also keeps whatever lies between a slice's length and its capacity.
		whole := v.Slice(0, v.Cap())
		for i := range whole.Len() {
			n.walk(whole.Index(i))
		}
	case reflect.Map:
		n.longest = max(n.longest, v.Len())
		for key, value := range v.Seq2() {
			n.walk(key)
			n.walk(value)
		}
	default:
	}
}

// checkRetainedIsBounded promises that the daemon's memory depends on what it supervises now, and does not grow
// with the number of restarts and requests in its past.
func (w *world) checkRetainedIsBounded() {
	n := census{seen: make(map[unsafe.Pointer]bool), objects: make(map[reflect.Type]int)}
	n.walk(reflect.ValueOf(w.core))

	// The limit is generous because a service that has left the plan may still be named by one that waited for it.
	services := n.objects[reflect.TypeFor[service]()]
	if services > 3*len(serviceNames) {
		violated("the core keeps %d services", services)
	}
	// A service may keep four dead processes: its latest, the last to exit, the one that it failed with, and one
	// whose revision was rejected.
	const deadPerService = 4
	dead := n.objects[reflect.TypeFor[proc]()] - len(w.core.processes)
	if dead > deadPerService*services {
		violated("the core keeps %d dead processes for %d services", dead, services)
	}
	// Tasks are the most numerous of the other values. A request has at most three for each service: a preflight, a
	// stop and a start.
	limit := 3 * len(serviceNames) * (len(w.core.requests) + 2)
	if w.hasCopies {
		limit *= maxFakeCopies
	}
	for kind, count := range n.objects {
		if kind != reflect.TypeFor[proc]() && count > limit {
			violated("the core keeps %d values of type %s", count, kind)
		}
	}
	if n.longest > limit {
		violated("the core keeps a list of %d items", n.longest)
	}
}
