package plan

import (
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// Interval and ID hold either a value in its canonical form, or a text with variables such as "${UID}".
// A text with variables is validated only once the layers are merged, as any layer may set "expand-env".

func hasVariables(text string) bool { return strings.Contains(text, "${") }

// Interval is a oneshot service's "every".
type Interval string

func (i *Interval) fromYAML(node *yaml.Node) error {
	*i = Interval(node.Value)
	if hasVariables(node.Value) {
		return nil
	}
	duration, err := parseDuration(node.Value)
	*i = Interval(duration.String())
	return err
}

// literal returns the interval as a duration. It returns nil if the interval is unset, or has variables.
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
	*id = ID(node.Value)
	if hasVariables(node.Value) {
		return nil
	}
	n, err := decodeInt(node)
	*id = ID(strconv.Itoa(n))
	return err
}

// MarshalYAML prints a numeric id as a number, and not as a quoted string.
func (id ID) MarshalYAML() (any, error) { return PortRef(id).MarshalYAML() }

func (id ID) number() (int, bool) { return PortRef(id).number() }

// ServiceAccount is a service's user and group, as written. An account.Spec is its resolved form.
type ServiceAccount struct {
	UserID  ID     `yaml:"user-id,omitempty"`
	User    string `yaml:"user,omitempty"`
	GroupID ID     `yaml:"group-id,omitempty"`
	Group   string `yaml:"group,omitempty"`
}
