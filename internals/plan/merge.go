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

// overlay returns what upper makes of lower, which may be nil. A removal stays
// as an entry, so that a combined layer still removes what lies beneath it.
func overlay[T any, P entry[T]](lower, upper P) P {
	if lower == nil || *upper.override() != Merge {
		return upper
	}
	if *lower.override() == Remove {
		fresh := *upper
		*P(&fresh).override() = Replace
		return &fresh
	}
	merged := *lower
	mergeInto(reflect.ValueOf(&merged).Elem(), reflect.ValueOf(upper).Elem())
	*P(&merged).override() = *lower.override()
	return &merged
}

// mergeInto merges src into dst, a shallow copy, by the kind of each field. It
// writes through none of the pointers, maps or slices that dst came with.
func mergeInto(dst, src reflect.Value) {
	switch {
	case src.IsZero():
	case dst.IsZero():
		dst.Set(src)
	case src.Kind() == reflect.Struct:
		for i := range src.NumField() {
			mergeInto(dst.Field(i), src.Field(i))
		}
	case src.Kind() == reflect.Pointer && src.Elem().Kind() == reflect.Struct:
		merged := reflect.New(src.Type().Elem())
		merged.Elem().Set(dst.Elem())
		if ready, ok := src.Interface().(*Ready); ok && ready.kinds() > 0 {
			// A service has one way to be ready, so a new one displaces the old.
			merged = reflect.ValueOf(&Ready{Timeout: dst.Interface().(*Ready).Timeout})
		}
		mergeInto(merged.Elem(), src.Elem())
		dst.Set(merged)
	case src.Kind() == reflect.Map:
		merged := reflect.MakeMapWithSize(dst.Type(), dst.Len())
		for _, from := range []reflect.Value{dst, src} {
			for key, value := range from.Seq2() {
				merged.SetMapIndex(key, value)
			}
		}
		dst.Set(merged)
	case src.Kind() == reflect.Slice:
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

func combineSection[T any, P entry[T]](lower, upper map[string]P) map[string]P {
	combined := union(lower, upper)
	for name, e := range upper {
		combined[name] = overlay(lower[name], e)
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

// mergeSection returns what layers make of each entry that the touched ones
// mention, with nil for one that is gone. old is the section without the change.
func mergeSection[T any, P entry[T]](old Map[T], layers, touched []*Layer, of func(*Layer) map[string]*T) map[string]*T {
	merged := make(map[string]*T)
	for _, layer := range touched {
		for name := range of(layer) {
			merged[name] = nil
		}
	}
	if len(merged) == 0 {
		return nil
	}
	if isNewOnTop := len(touched) == 1 && len(layers) > 0 && touched[0] == layers[len(layers)-1]; isNewOnTop {
		layers = touched // old has what those beneath amount to
		for name := range merged {
			merged[name] = old.Get(name)
		}
	}
	for _, layer := range layers {
		for name, upper := range of(layer) {
			switch lower, mentioned := merged[name]; {
			case !mentioned:
			case *P(upper).override() == Remove:
				merged[name] = nil
			default:
				merged[name] = overlay[T, P](lower, upper)
			}
		}
	}
	return merged
}

func orDefault[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}
