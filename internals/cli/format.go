package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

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
	// Going through JSON keeps one set of struct tags, and their order.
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

// printList prints items as data under key, if the format asks for that. As
// text it calls show, or remarks that there are none.
func printList[T any](a *app, key string, items []T, none string, show func()) error {
	switch {
	case a.format != formatText:
		return a.printData(map[string][]T{key: append([]T{}, items...)}) // never null
	case len(items) == 0 && none != "":
		a.remark(none)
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

// yamlNode converts the next JSON value, which stands under key.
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

// yamlCollection converts the rest of an object or an array. The keys of
// users' data mean nothing to us, even if one of them is "time".
func yamlCollection(decoder *json.Decoder, isObject, isUserData bool) (*yaml.Node, error) {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	if isObject {
		node.Kind = yaml.MappingNode
	}
	for decoder.More() {
		var key string
		if n := len(node.Content); isObject && !isUserData && n%2 == 1 {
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

// yamlString returns s in the plainest style that reads back as s. The
// library's own choice does not, for some text with leading space.
func yamlString(s string) *yaml.Node {
	var node yaml.Node
	if s != "" && s[0] > ' ' && node.Encode(s) == nil && node.Value == s && node.Tag == "!!str" {
		return &node
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: s, Style: yaml.DoubleQuotedStyle}
}

// logTimeLayout stamps log lines, to the millisecond.
const logTimeLayout = "2006-01-02T15:04:05.000Z07:00"

// clock is what times are shown relative to.
var clock = time.Now

// when is a time as tables show it. It is empty for the zero time.
func (a *app) when(t time.Time) string { return a.relativeTime(t, "15:04 MST") }

// whenPrecisely is when, with seconds.
func (a *app) whenPrecisely(t time.Time) string { return a.relativeTime(t, preciseLayout) }

const preciseLayout = "15:04:05 MST"

// timeOfDayIfToday is whenPrecisely for the middle of a sentence, where today needs no mention.
func (a *app) timeOfDayIfToday(t time.Time) string {
	now := clock()
	if local := t.In(now.Location()); !a.absTime && dayNumber(local) == dayNumber(now) {
		return local.Format(preciseLayout)
	}
	return a.whenPrecisely(t)
}

func (a *app) relativeTime(t time.Time, layout string) string {
	switch {
	case t.IsZero():
		return ""
	case a.absTime:
		return t.Format(time.RFC3339)
	}
	now := clock()
	t = t.In(now.Location())
	hour := t.Format(layout)
	switch days := dayNumber(t) - dayNumber(now); {
	case days < -60 || days > 60:
		return t.Format(time.DateOnly)
	case days < -1:
		return fmt.Sprintf("%d days ago, at %s", -days, hour)
	case days == -1:
		return "yesterday at " + hour
	case days == 0:
		return "today at " + hour
	case days == 1:
		return "tomorrow at " + hour
	default:
		return fmt.Sprintf("in %d days, at %s", days, hour)
	}
}

// dayNumber counts calendar days, which summer time does not stretch.
func dayNumber(t time.Time) int64 {
	year, month, day := t.Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / (24 * 60 * 60)
}
