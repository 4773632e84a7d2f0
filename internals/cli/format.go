package cli

// This file prints results as JSON or YAML, for --format.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"gopkg.in/yaml.v3"
)

// format is the value of --format.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

// printData prints v as one line of JSON, or else as YAML with the same keys.
func (a *app) printData(v any) error {
	if a.format == formatJSON {
		encoder := json.NewEncoder(a.out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(v)
	}
	// YAML is made from the JSON, so that the types need only JSON tags, and the keys keep their order.
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	node, err := yamlNode(decoder, "")
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(a.out)
	if err := encoder.Encode(node); err != nil {
		return err
	}
	return encoder.Close()
}

// printList prints a listing. As JSON or YAML it prints items under key. As text it calls show, unless
// there are no items and none is not "": then it prints none to stderr.
func printList[T any](a *app, key string, items []T, none string, show func()) error {
	switch {
	case a.format != formatText:
		// The items are copied into a new slice so that an empty list is printed as [], and never as null.
		return a.printData(map[string][]T{key: append([]T{}, items...)})
	case len(items) == 0 && none != "":
		a.printStderr(none)
	default:
		show()
	}
	return nil
}

// timeKeys are the keys whose values YAML shows as timestamps, not as strings.
var timeKeys = []string{
	"current-since", "spawn-time", "ready-time", "first-occurred", "last-occurred", "last-repeated",
	"last-checked", "time", "until",
}

// yamlNode converts the decoder's next JSON value to YAML. key is the value's key in its object, or "".
func yamlNode(decoder *json.Decoder, key string) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Delim:
		return yamlCollection(decoder, token == '{', key == "last-data")
	case string:
		if !slices.Contains(timeKeys, key) {
			return yamlString(token), nil
		}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}, nil
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token)}, nil
}

// yamlCollection converts the rest of an object or an array, after its opening bracket. isUserData is true
// for the data of a notice. Users choose those keys, so one that is named "time" is not treated as a
// timestamp.
func yamlCollection(decoder *json.Decoder, isObject, isUserData bool) (*yaml.Node, error) {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if isObject {
		node.Kind = yaml.MappingNode
	}
	for decoder.More() {
		var key string
		// An object's nodes alternate between keys and values, so an odd count means that a value comes
		// next.
		n := len(node.Content)
		if isObject && !isUserData && n%2 == 1 {
			key = node.Content[n-1].Value
		}
		child, err := yamlNode(decoder, key)
		if err != nil {
			return nil, err
		}
		node.Content = append(node.Content, child)
	}
	_, err := decoder.Token()
	return node, err
}

// yamlString returns a node for s, in the plainest style that reads back as s. The library's own choice of
// style does not read back correctly for some text that begins with white space, so such text is quoted.
func yamlString(s string) *yaml.Node {
	var node yaml.Node
	if s != "" && s[0] > ' ' && node.Encode(s) == nil && node.Value == s && node.Tag == "!!str" {
		return &node
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: s, Style: yaml.DoubleQuotedStyle}
}
