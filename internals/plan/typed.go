package plan

import (
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// The types in this file hold either a value in its canonical form, or a text with
// variables. That text is judged once the layers are merged, as any of them may set "expand-env".

func hasVariables(text string) bool { return strings.Contains(text, "${") }

// Interval is a job's "every".
type Interval string

func (i *Interval) fromYAML(node *yaml.Node) error {
	if *i = Interval(node.Value); hasVariables(node.Value) {
		return nil
	}
	duration, err := parseDuration(node.Value)
	*i = Interval(duration.String())
	return err
}

// literal returns nil if the interval is unset, or has variables.
func (i Interval) literal() *time.Duration {
	duration, err := time.ParseDuration(string(i))
	if err != nil {
		return nil
	}
	return &duration
}

// ID is a service's "user-id" or "group-id".
type ID string

func (id *ID) fromYAML(node *yaml.Node) error {
	if *id = ID(node.Value); hasVariables(node.Value) {
		return nil
	}
	n, err := decodeInt(node)
	*id = ID(strconv.Itoa(n))
	return err
}

// MarshalYAML keeps a number a number.
func (id ID) MarshalYAML() (any, error) { return PortRef(id).MarshalYAML() }

func (id ID) number() (int, bool) { return PortRef(id).number() }

// ServiceAccount is a service's user and group, as written. An account.Spec is its resolved form.
type ServiceAccount struct {
	UserID  ID     `yaml:"user-id,omitempty"`
	User    string `yaml:"user,omitempty"`
	GroupID ID     `yaml:"group-id,omitempty"`
	Group   string `yaml:"group,omitempty"`
}
