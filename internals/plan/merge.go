package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// entry is a member of a section.
type entry[T any] interface {
	*T
	override() *Override
}

func (s *Service) override() *Override   { return &s.Override }
func (c *Check) override() *Override     { return &c.Override }
func (t *LogTarget) override() *Override { return &t.Override }
func (w *Workload) override() *Override  { return &w.Override }

// mergeEntries returns what several definitions of one entry amount to, lowest first. Only
// the first may have an override other than "merge". None of them is modified.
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

// mergeInto merges src into dst by the kind of each field. The maps and structs in dst are
// its own, and are changed in place, so merging a thousand layers takes linear time.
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
			// A service has one way to be ready, so a new one displaces the old.
			dst.Set(reflect.ValueOf(&Ready{Timeout: dst.Interface().(*Ready).Timeout}))
		}
		mergeInto(dst.Elem(), src.Elem())
	case src.Kind() == reflect.Map:
		if dst.IsNil() {
			dst.Set(reflect.MakeMapWithSize(dst.Type(), src.Len()))
		}
		for key, value := range src.Seq2() {
			dst.SetMapIndex(key, value)
		}
	case src.Kind() == reflect.Slice && !dst.IsNil():
		dst.Set(mergeLists(dst, src))
	default:
		dst.Set(src)
	}
}

// mergeLists appends without duplicates. It keeps the first of each item, but
// of Selectors the last, as there the last match wins.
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

// unique returns the first of each item, in a new list.
func unique(items []string) (kept []string) {
	seen := make(map[string]bool)
	for _, item := range items {
		if !seen[item] {
			seen[item], kept = true, append(kept, item)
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

// combineSection keeps a removal as an entry, so that the combined layer still removes what lies beneath it.
func combineSection[T any, P entry[T]](lower, upper map[string]P) map[string]P {
	combined := union(lower, upper)
	for name, above := range upper {
		switch below := lower[name]; {
		case below == nil, *above.override() != Merge:
		case *below.override() == Remove:
			replacement := *above
			*P(&replacement).override() = Replace
			combined[name] = &replacement
		default:
			combined[name] = mergeEntries(below, above)
		}
	}
	return combined
}

// union returns lower with upper laid over it: a new map, unless upper is empty.
func union[K comparable, V any](lower, upper map[K]V) map[K]V {
	if len(upper) == 0 {
		return lower
	}
	if len(lower) == 0 {
		return maps.Clone(upper)
	}
	both := maps.Clone(lower) // many times faster than a copy
	maps.Copy(both, upper)
	return both
}

// mergeSection returns what the layers make of each entry of one section.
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
