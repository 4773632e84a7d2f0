package plan

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"gopkg.in/yaml.v3"
)

// decoder fills a Document from YAML nodes. It stands in for yaml's own decoder
// to give every fault at once, each with its line, and to keep scalars as they
// were written.
type decoder struct {
	file       string
	positions  map[place]Position
	budget     int // bytes left for aliases to expand into
	errs       Errors
	unreadable map[place]bool // entries with a fault, which later checks would only repeat
	misread    map[place]bool // values that could not be decoded
}

// scalar is a type with a syntax of its own.
type scalar interface {
	fromYAML(node *yaml.Node) error
}

func (d *decoder) decodeDocument(root *yaml.Node, document *Document) {
	d.unreadable, d.misread = make(map[place]bool), make(map[place]bool)
	d.decode(root, reflect.ValueOf(document).Elem(), place{})
}

func (d *decoder) fault(node *yaml.Node, at place, format string, args ...any) {
	d.unreadable[place{section: at.section, name: at.name}] = true
	d.errs.add(Position{d.file, node.Line}, "%s %s", at, fmt.Sprintf(format, args...))
}

// visit follows an alias, and charges for the node.
func (d *decoder) visit(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	d.budget -= len(node.Value) + 4
	return node
}

// decode stores node in v. A null leaves v as it is.
func (d *decoder) decode(node *yaml.Node, v reflect.Value, at place) {
	node = d.visit(node)
	if d.budget < 0 || isNull(node) {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	_, custom := v.Addr().Interface().(scalar)
	switch {
	case custom || v.Kind() != reflect.Struct && v.Kind() != reflect.Map && v.Kind() != reflect.Slice:
		if node.Kind != yaml.ScalarNode {
			d.fault(node, at, "must be a single value, not a list or a map")
			d.misread[at] = true
		} else if err := decodeScalar(node, v); err != nil {
			d.fault(node, at, "%v", err)
			d.misread[at] = true
		}
	case v.Kind() == reflect.Slice:
		d.decodeList(node, v, at)
	case node.Kind != yaml.MappingNode:
		d.fault(node, at, "must be a map of keys to values")
	case v.Kind() == reflect.Map:
		d.decodeMap(node, v, at)
	default:
		d.decodeStruct(node, v, at)
	}
}

func (d *decoder) decodeList(node *yaml.Node, v reflect.Value, at place) {
	if node.Kind != yaml.SequenceNode {
		d.fault(node, at, "must be a list, such as [a, b]")
		return
	}
	for _, item := range node.Content {
		if !isNull(item) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			d.decode(item, v.Index(v.Len()-1), at)
		}
	}
}

func (d *decoder) decodeMap(node *yaml.Node, v reflect.Value, at place) {
	for _, p := range d.pairs(node, at, 0) {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		here := at.child(p.key.Value)
		if at.name == "" { // the map is a section
			if p.key.Value == "" {
				d.errs.add(Position{d.file, p.key.Line}, "an entry has an empty name")
				continue
			}
			d.positions[here] = Position{d.file, p.key.Line}
			if isNull(p.value) {
				d.fault(p.key, here, "has no keys (to drop it, write \"override: remove\")")
				continue
			}
		} else if v.Type().Elem().Kind() == reflect.Pointer {
			d.positions[here] = Position{d.file, p.key.Line}
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.decode(p.value, element, here)
		v.SetMapIndex(reflect.ValueOf(p.key.Value), element)
	}
}

func (d *decoder) decodeStruct(node *yaml.Node, v reflect.Value, at place) {
	known := keysOf(v.Type())
	for _, p := range d.pairs(node, at, 0) {
		index, ok := known.fields[p.key.Value]
		if !ok {
			if len(d.errs) < maxErrors {
				d.fault(p.key, at, "has unknown key %q%s", abridge(p.key.Value), suggest(p.key.Value, known.names))
			}
			continue
		}
		here := at.child(p.key.Value)
		d.positions[here] = Position{d.file, p.key.Line}
		d.decode(p.value, v.FieldByIndex(index), here)
	}
}

type pair struct{ key, value *yaml.Node }

// pairs lists a mapping, with the keys that "<<" brings in after its own.
func (d *decoder) pairs(node *yaml.Node, at place, depth int) []pair {
	var pairs, inherited []pair
	lines := make(map[string]int)
	for i := 0; i+1 < len(node.Content) && d.budget >= 0; i += 2 {
		key, value := d.visit(node.Content[i]), node.Content[i+1]
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.fault(key, at, "has a list or a map as a key")
			continue
		case isNull(key):
			continue
		case repeated:
			d.fault(key, at, "has the key %q twice (first on line %d)", abridge(key.Value), first)
			continue
		case key.Tag == "!!merge":
			inherited = d.inherit(d.visit(value), at, depth+1)
		default:
			pairs = append(pairs, pair{key, value})
		}
		lines[key.Value] = key.Line
	}
	for _, p := range inherited {
		if _, shadowed := lines[p.key.Value]; !shadowed {
			lines[p.key.Value] = p.key.Line
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// inherit lists the pairs of the map, or the maps, that a "<<" names.
func (d *decoder) inherit(node *yaml.Node, at place, depth int) (pairs []pair) {
	switch {
	case d.budget < 0:
	case depth > maxMergeDepth:
		d.fault(node, at, "nests \"<<\" deeper than the limit of %d", maxMergeDepth)
	case node.Kind == yaml.MappingNode:
		pairs = d.pairs(node, at, depth)
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			pairs = append(pairs, d.inherit(d.visit(item), at, depth+1)...)
		}
	default:
		d.fault(node, at, "has a \"<<\" that is not a map")
	}
	return pairs
}

// decodeScalar's errors complete a sentence about the key. Strings cannot fail,
// so no environment value is ever quoted.
func decodeScalar(node *yaml.Node, v reflect.Value) (err error) {
	invalid := func(want string) error { return fmt.Errorf("must be %s, not %q", want, abridge(node.Value)) }
	switch target := v.Addr().Interface().(type) {
	case scalar:
		return target.fromYAML(node)
	case *time.Duration:
		if *target, err = time.ParseDuration(node.Value); err != nil {
			return invalid("a duration with a unit, such as 500ms or 1m30s")
		}
	case *float64:
		if *target, err = strconv.ParseFloat(node.Value, 64); err != nil {
			return invalid("a number")
		}
	case *int:
		if node.Decode(target) != nil {
			return invalid("a whole number without quotes")
		}
	case *bool:
		if node.Decode(target) != nil {
			return invalid("true or false")
		}
	default:
		text := node.Value
		if node.Tag == "!!binary" && node.Decode(&text) != nil {
			return errors.New("is not valid base64")
		}
		v.SetString(text)
	}
	return nil
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// keys are the YAML keys of a struct type, inlined ones included.
type keys struct {
	names  []string
	fields map[string][]int
}

var keyCache sync.Map // of reflect.Type to *keys

func keysOf(t reflect.Type) *keys {
	cached, _ := keyCache.Load(t)
	if k, ok := cached.(*keys); ok {
		return k
	}
	k := &keys{fields: make(map[string][]int)}
	for i := range t.NumField() {
		field := t.Field(i)
		if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "" {
			k.names, k.fields[name] = append(k.names, name), field.Index
			continue
		}
		inner := keysOf(field.Type)
		for _, name := range inner.names {
			k.names, k.fields[name] = append(k.names, name), append([]int{i}, inner.fields[name]...)
		}
	}
	keyCache.Store(t, k)
	return k
}
