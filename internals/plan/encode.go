package plan

import (
	"fmt"
	"reflect"
	"strings"

	"gopkg.in/yaml.v3"
)

// YAML returns a text from which Parse gives the same layer. Every string is
// quoted, as yaml's own choice of style loses some leading white space.
func (l *Layer) YAML() ([]byte, error) { return yaml.Marshal(encode(reflect.ValueOf(l.Document))) }

// encode turns a Document, or any value inside one, into a YAML node. It leaves out the fields that are zero.
func encode(v reflect.Value) *yaml.Node {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	}
	v = reflect.Indirect(v)
	if port, ok := v.Interface().(Port); ok {
		return quoted(port.written)
	}
	node := &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	switch v.Kind() {
	case reflect.Struct:
		known := keysOf(v.Type())
		for _, name := range known.names {
			if field := v.FieldByIndex(known.fields[name]); !field.IsZero() {
				node.Content = append(node.Content, quoted(name), encode(field))
			}
		}
	case reflect.Map:
		for pairs := v.MapRange(); pairs.Next(); {
			node.Content = append(node.Content, quoted(pairs.Key().String()), encode(pairs.Value()))
		}
	case reflect.Slice:
		node.Kind = yaml.SequenceNode
		for i := range v.Len() {
			node.Content = append(node.Content, encode(v.Index(i)))
		}
	default:
		isNumber := false
		if numeric, ok := v.Interface().(interface{ number() (int, bool) }); ok {
			_, isNumber = numeric.number()
		}
		if v.Kind() == reflect.String && !isNumber {
			return quoted(v.String())
		}
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v.Interface())}
	}
	return node
}

func quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text}
}

// Variables is the value of an "environment" key.
type Variables map[string]string

// MarshalYAML prints each value as a Text.
func (v Variables) MarshalYAML() (any, error) {
	values := make(map[string]Text, len(v))
	for name, value := range v {
		values[name] = Text(value)
	}
	return values, nil
}

// Text is a string that may have several lines, such as the "content" of a declared file.
type Text string

// MarshalYAML quotes a text that has several lines and begins with a newline or a tab. The yaml package would
// write such a text as a block, which reads back differently.
func (t Text) MarshalYAML() (any, error) {
	text := string(t)
	if strings.Contains(text, "\n") && strings.ContainsAny(text[:1], "\n\t") {
		return quoted(text), nil
	}
	return text, nil
}
