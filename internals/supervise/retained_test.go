package supervise

import (
	"reflect"
	"unsafe"
)

// census counts what can be reached from a core, and so what the collector must keep.
type census struct {
	seen map[unsafe.Pointer]bool
	// objects counts, by type, the values of this package that are pointed to.
	objects map[reflect.Type]int
	// longest is the greatest length of a slice or a map.
	longest int
}

var ownPackage = reflect.TypeFor[Core]().PkgPath()

// walk follows every pointer, but stays out of the types of other packages.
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
		whole := v.Slice(0, v.Cap()) // the collector keeps what lies past the length too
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

// checkRetainedIsBounded holds what the core keeps to what the present needs, however long its past.
func (w *world) checkRetainedIsBounded() {
	n := census{seen: make(map[unsafe.Pointer]bool), objects: make(map[reflect.Type]int)}
	n.walk(reflect.ValueOf(w.core))

	// A service that has left the plan may still be named by one that waited for it.
	services := n.objects[reflect.TypeFor[service]()]
	if services > 3*len(serviceNames) {
		violated("the core keeps %d services", services)
	}
	// Beside those that run, a service keeps its latest process, the last to exit, the one
	// that it failed with, and one that was rejected.
	const deadPerService = 4
	if dead := n.objects[reflect.TypeFor[proc]()] - len(w.core.processes); dead > deadPerService*services {
		violated("the core keeps %d dead processes for %d services", dead, services)
	}
	// A request has at most a preflight, a stop and a start for each service.
	limit := 3 * len(serviceNames) * (len(w.core.requests) + 2)
	for kind, count := range n.objects {
		if kind != reflect.TypeFor[proc]() && count > limit {
			violated("the core keeps %d values of type %s", count, kind)
		}
	}
	if n.longest > limit {
		violated("the core keeps a list of %d items", n.longest)
	}
}
