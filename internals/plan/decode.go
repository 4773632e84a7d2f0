package plan

import (
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"gopkg.in/yaml.v3"
)

// extensionPrefix begins the top-level keys that are ignored, which give YAML anchors somewhere to live.
const extensionPrefix = "x-"

// decoder fills a Document from the nodes that yaml.v3 has parsed. It is used instead of yaml.Node.Decode in
// order to report every fault at once, each with its line, and to keep scalars as they were written.
type decoder struct {
	file      string
	positions map[place]Position
	// budget is the number of bytes that may still be decoded. It stops aliases from expanding without bound.
	budget int
	errs   Errors
	// unreadable marks the entries that have a fault, which validation would only repeat.
	unreadable map[place]bool
	// undecodable marks the single values that could not be decoded.
	undecodable map[place]bool
}

// scalar is a type that reads itself from a YAML scalar.
type scalar interface{ fromYAML(node *yaml.Node) error }

// checked is a string type that is kept as written. Its check method validates any value that is not empty.
type checked interface{ check() error }

// fault records an error at the node's line, and marks the entry that holds the node as unreadable.
func (d *decoder) fault(node *yaml.Node, at place, format string, args ...any) {
	if !d.errs.full() {
		d.unreadable[place{section: at.section, name: at.name}] = true
		d.errs.add(Position{d.file, node.Line}, "%s %s", at, fmt.Sprintf(format, args...))
	}
}

// valueFault is fault for a value that could not be decoded. It also suppresses later errors about that
// value.
func (d *decoder) valueFault(node *yaml.Node, at place, cause string) {
	if !d.errs.full() {
		d.undecodable[at] = true
	}
	d.fault(node, at, "%s", cause)
}

func (d *decoder) recordPosition(key *yaml.Node, at place) {
	if len(d.positions) < maxPositions {
		d.positions[at] = Position{d.file, key.Line}
	}
}

// visit follows an alias, and takes the node's size from the budget.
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
	isCollection := v.Kind() == reflect.Struct || v.Kind() == reflect.Map || v.Kind() == reflect.Slice
	switch {
	case custom || !isCollection:
		if node.Kind != yaml.ScalarNode {
			d.valueFault(node, at, "must be a single value, not a list or a map")
		} else if err := decodeScalar(node, v); err != nil {
			d.valueFault(node, at, err.Error())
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
		if !isNull(item) && d.budget >= 0 {
			if v.IsNil() {
				v.Grow(len(node.Content))
			}
			v.SetLen(v.Len() + 1)
			d.decode(item, v.Index(v.Len()-1), at)
		}
	}
	// Room was reserved for the nulls too, which the budget does not count, so give that room back.
	if v.Len() < v.Cap()/2 {
		v.Set(reflect.AppendSlice(reflect.Zero(v.Type()), v))
	}
}

func (d *decoder) decodeMap(node *yaml.Node, v reflect.Value, at place) {
	isSection := at.name == ""
	for key, value := range d.pairs(node, at) {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		here := at.child(key.Value)
		if isSection && key.Value == "" {
			d.errs.add(Position{d.file, key.Line}, "an entry has an empty name")
			continue
		}
		if v.Type().Elem().Kind() == reflect.Pointer {
			d.recordPosition(key, here)
		}
		if isSection && isNull(value) {
			d.fault(key, here, "has no keys (to drop it, write \"override: remove\")")
			continue
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.decode(value, element, here)
		v.SetMapIndex(reflect.ValueOf(key.Value), element)
	}
}

func (d *decoder) decodeStruct(node *yaml.Node, v reflect.Value, at place) {
	known := keysOf(v.Type())
	for key, value := range d.pairs(node, at) {
		if at == (place{}) && strings.HasPrefix(key.Value, extensionPrefix) {
			// The value is not visited, so it takes from the budget only where an alias brings it in.
			continue
		}
		index, ok := known.fields[key.Value]
		if !ok {
			// Finding a suggestion is slow, so skip it once further errors would be dropped anyway.
			if !d.errs.full() {
				d.fault(key, at, "has unknown key %q%s", abridge(key.Value), suggest(key.Value, known.names))
			}
			continue
		}
		here := at.child(key.Value)
		d.recordPosition(key, here)
		d.decode(value, v.FieldByIndex(index), here)
	}
}

// pairs yields the keys and values of a mapping: first its own, and then those that the merge key "<<" brings
// in and that it does not override. A loop over the result must not break early.
func (d *decoder) pairs(node *yaml.Node, at place) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		taken := make(map[string]int)
		merged := d.ownPairs(node, at, taken, yield)
		d.inherit(merged, at, 1, func(key, value *yaml.Node) bool {
			_, shadowed := taken[key.Value]
			taken[key.Value] = key.Line
			return shadowed || yield(key, value)
		})
	}
}

// ownPairs yields the pairs that are written in the mapping itself, and records the line of each key in
// lines. It returns the value of the merge key "<<", or nil.
func (d *decoder) ownPairs(
	node *yaml.Node, at place, lines map[string]int, yield func(key, value *yaml.Node) bool,
) (merged *yaml.Node) {
	for keyAndValue := range slices.Chunk(node.Content, 2) {
		key, value := d.visit(keyAndValue[0]), keyAndValue[1]
		if d.budget < 0 {
			break
		}
		first, repeated := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.fault(key, at, "has a list or a map as a key")
		case isNull(key):
		case repeated:
			d.fault(key, at, "has the key %q twice (first on line %d)", abridge(key.Value), first)
		case key.Tag == "!!merge":
			lines[key.Value] = key.Line
			merged = value
		default:
			lines[key.Value] = key.Line
			yield(key, value)
		}
	}
	return merged
}

// inherit yields the pairs of the map, or the maps, that a "<<" names.
func (d *decoder) inherit(node *yaml.Node, at place, depth int, yield func(key, value *yaml.Node) bool) {
	if node == nil {
		return
	}
	node = d.visit(node)
	switch {
	case d.budget < 0:
	case depth > maxMergeDepth:
		d.fault(node, at, "nests \"<<\" deeper than the limit of %d", maxMergeDepth)
	case node.Kind == yaml.MappingNode:
		d.inherit(d.ownPairs(node, at, make(map[string]int), yield), at, depth+1, yield)
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			d.inherit(item, at, depth+1, yield)
		}
	default:
		d.fault(node, at, "has a \"<<\" that is not a map")
	}
}

// decodeScalar stores a scalar node in v. Its error is the end of a sentence that begins with the key's name.
// A plain string cannot fail to decode, so no error ever quotes the value of an environment variable.
func decodeScalar(node *yaml.Node, v reflect.Value) (err error) {
	text := node.Value
	switch target := v.Addr().Interface().(type) {
	case scalar:
		return target.fromYAML(node)
	case *time.Duration:
		*target, err = parseDuration(text)
		return err
	case *float64:
		*target, err = strconv.ParseFloat(text, 64)
		return mustBe(err == nil, "a number", text)
	case *int:
		*target, err = decodeInt(node)
		return err
	case *bool:
		return mustBe(node.Decode(target) == nil, "true or false", text)
	case checked:
		v.SetString(text)
		if text != "" {
			return target.check()
		}
	default:
		if node.Tag == "!!binary" && node.Decode(&text) != nil {
			return errors.New("is not valid base64")
		}
		v.SetString(text)
	}
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text)
	return duration, mustBe(err == nil, "a duration with a unit, such as 500ms or 1m30s", text)
}

func decodeInt(node *yaml.Node) (n int, err error) {
	err = node.Decode(&n)
	return n, mustBe(err == nil, "a whole number without quotes", node.Value)
}

// mustBe returns nil if valid is true. Otherwise its error says that the value must be want, and quotes text.
func mustBe(valid bool, want, text string) error {
	if valid {
		return nil
	}
	return fmt.Errorf("must be %s, not %q", want, abridge(text))
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// keys are the YAML keys of a struct type, inlined ones included.
type keys struct {
	names []string
	// fields maps each key to the index of its field, as reflect.Value.FieldByIndex takes it.
	fields map[string][]int
}

// keyCache maps a reflect.Type to its *keys.
var keyCache sync.Map

// keysOf returns the YAML keys of a struct type, in the order of its fields.
func keysOf(t reflect.Type) *keys {
	cached, _ := keyCache.Load(t)
	if k, ok := cached.(*keys); ok {
		return k
	}
	k := &keys{fields: make(map[string][]int)}
	for i := range t.NumField() {
		field := t.Field(i)
		if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "" {
			k.names = append(k.names, name)
			k.fields[name] = field.Index
			continue
		}
		inner := keysOf(field.Type)
		for _, name := range inner.names {
			k.names = append(k.names, name)
			k.fields[name] = append([]int{i}, inner.fields[name]...)
		}
	}
	keyCache.Store(t, k)
	return k
}
