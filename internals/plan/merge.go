package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// This file merges the definitions that several layers give for one service, check, log target or workload (a
// user and an environment that services share). Each definition has an "override", which says whether it
// merges into the definitions of lower layers, replaces them, or removes the entry.

// entry is a pointer to a member of a section: a Service, a Check, a LogTarget or a Workload.
type entry[T any] interface {
	*T
	override() *Override
}

func (s *Service) override() *Override   { return &s.Override }
func (c *Check) override() *Override     { return &c.Override }
func (t *LogTarget) override() *Override { return &t.Override }
func (w *Workload) override() *Override  { return &w.Override }

// mergeEntries merges several definitions of one entry, given lowest first. Only the first definition may
// have an override other than "merge". No definition is modified.
func mergeEntries[T any, P entry[T]](definitions ...P) P {
	if len(definitions) == 1 {
		return definitions[0]
	}
	merged := P(new(T))
	for _, definition := range definitions {
		mergeInto(reflect.ValueOf(merged).Elem(), reflect.ValueOf(definition).Elem())
	}
	*merged.override() = *definitions[0].override()
	return merged
}

// mergeInto merges src into dst: structs field by field, maps key by key, and lists by appending. Any other
// value replaces the old one, unless it is zero. The maps and structs in dst are shared with no layer, so
// they are changed in place, and merging a thousand layers takes linear time.
func mergeInto(dst, src reflect.Value) {
	switch {
	case src.IsZero():
	case src.Kind() == reflect.Struct:
		for i := range src.NumField() {
			mergeInto(dst.Field(i), src.Field(i))
		}
	case src.Kind() == reflect.Pointer && src.Elem().Kind() == reflect.Struct:
		if dst.IsNil() {
			dst.Set(reflect.New(src.Type().Elem()))
		}
		if ready, ok := src.Interface().(*Ready); ok && ready.kinds() > 0 {
			// A service has only one way to be ready, so a new way replaces the old one. The timeout is kept.
			dst.Set(reflect.ValueOf(&Ready{Timeout: dst.Interface().(*Ready).Timeout}))
		}
		mergeInto(dst.Elem(), src.Elem())
	case src.Kind() == reflect.Map:
		if dst.IsNil() {
			dst.Set(reflect.MakeMapWithSize(dst.Type(), src.Len()))
		}
		for key, value := range src.Seq2() {
			dst.SetMapIndex(key, mergeMapValues(dst.MapIndex(key), value))
		}
	case src.Kind() == reflect.Slice && !dst.IsNil():
		dst.Set(mergeLists(dst, src))
	default:
		dst.Set(src)
	}
}

// mergeMapValues returns the value that a map has for a key after a merge. lower is the zero Value if the map had none.
// Only the entries of "proxy" are merged field by field, so that a layer can change one setting of a port.
func mergeMapValues(lower, upper reflect.Value) reflect.Value {
	if upper.Type() != reflect.TypeFor[*ProxyEntry]() || upper.IsNil() || !lower.IsValid() || lower.IsNil() {
		return upper
	}
	merged := reflect.New(upper.Type().Elem())
	mergeInto(merged.Elem(), lower.Elem())
	mergeInto(merged.Elem(), upper.Elem())
	return merged
}

// mergeLists appends upper to lower, without duplicates. It keeps the first occurrence of each item. In
// Selectors, the list that picks a log target's services, it keeps the last occurrence instead, because
// there the last match wins.
func mergeLists(lower, upper reflect.Value) reflect.Value {
	var items []string
	for _, list := range []reflect.Value{lower, upper} {
		for i := range list.Len() {
			items = append(items, list.Index(i).String())
		}
	}
	if lower.Type() == reflect.TypeFor[Selectors]() {
		slices.Reverse(items)
		items = unique(items)
		slices.Reverse(items)
	} else {
		items = unique(items)
	}
	merged := reflect.MakeSlice(lower.Type(), len(items), len(items))
	for i, item := range items {
		merged.Index(i).SetString(item)
	}
	return merged
}

// unique returns a new list with the first occurrence of each item.
func unique(items []string) (kept []string) {
	seen := make(map[string]bool)
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			kept = append(kept, item)
		}
	}
	return kept
}

// Combine returns the one layer that has the effect of upper on top of l.
func (l *Layer) Combine(upper *Layer) *Layer {
	combined := *l
	combined.Summary = cmp.Or(upper.Summary, l.Summary)
	combined.Description = cmp.Or(upper.Description, l.Description)
	combined.Services = combineSection(l.Services, upper.Services)
	combined.Checks = combineSection(l.Checks, upper.Checks)
	combined.LogTargets = combineSection(l.LogTargets, upper.LogTargets)
	combined.Workloads = combineSection(l.Workloads, upper.Workloads)
	combined.Pairing.Mode = cmp.Or(upper.Pairing.Mode, l.Pairing.Mode)
	combined.positions = union(l.positions, upper.positions)
	return &combined
}

// combineSection combines one section of two layers. It keeps an entry with "override: remove", so that the
// combined layer still removes the entry from the layers beneath it.
func combineSection[T any, P entry[T]](lower, upper map[string]P) map[string]P {
	combined := union(lower, upper)
	for name, above := range upper {
		below := lower[name]
		switch {
		case below == nil, *above.override() != Merge:
			// The upper entry stands alone, and union has already put it in place.
		case *below.override() == Remove:
			// The lower layer discarded all earlier definitions, so the combined entry must discard them too.
			replacement := *above
			*P(&replacement).override() = Replace
			combined[name] = &replacement
		default:
			combined[name] = mergeEntries(below, above)
		}
	}
	return combined
}

// union returns the entries of both maps, where upper wins. The result is a new map, unless upper is empty.
func union[K comparable, V any](lower, upper map[K]V) map[K]V {
	if len(upper) == 0 {
		return lower
	}
	if len(lower) == 0 {
		return maps.Clone(upper)
	}
	// Cloning is many times faster than copying into an empty map.
	both := maps.Clone(lower)
	maps.Copy(both, upper)
	return both
}

// mergeSection merges one section, which sectionOf selects, across all the layers.
func mergeSection[T any, P entry[T]](layers []*Layer, sectionOf func(*Layer) map[string]P) map[string]P {
	definitions := make(map[string][]P)
	for _, layer := range layers {
		for name, definition := range sectionOf(layer) {
			switch *definition.override() {
			case Remove:
				delete(definitions, name)
			case Merge:
				definitions[name] = append(definitions[name], definition)
			default:
				definitions[name] = []P{definition}
			}
		}
	}
	merged := make(map[string]P, len(definitions))
	for name, list := range definitions {
		merged[name] = mergeEntries(list...)
	}
	return merged
}

func orDefault[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}
