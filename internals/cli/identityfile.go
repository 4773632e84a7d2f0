package cli

// This file reads the YAML files of identities that --from and --identities name.

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/textfile"
)

const maxIdentityFileSize = 4 << 20

// identityEntry is an identity as a file gives it. Other keys are ignored.
type identityEntry struct {
	Access yamlScalar
	Local  *yamlMap[localEntry]
	Basic  *yamlMap[struct{ Password yamlScalar }]
	Cert   *yamlMap[struct{ PEM yamlScalar }]
}

type localEntry struct {
	// UserID is kept as text and parsed later, as the YAML library would round 1.5 to the id of another user.
	UserID yamlScalar `yaml:"user-id"`
}

// readIdentities reads and validates a file of identities that action is to be applied to. The daemon
// validates them again, but only the CLI has the file, so only its errors can give a line number.
func readIdentities(path string, action client.IdentityAction) (map[string]*client.Identity, error) {
	text, err := textfile.Read(path, maxIdentityFileSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read identities: %w", err)
	}
	identities, err := parseIdentities(text, action)
	if err != nil {
		return nil, fmt.Errorf("cannot read identities from %q: %w", path, err)
	}
	return identities, nil
}

func parseIdentities(text []byte, action client.IdentityAction) (map[string]*client.Identity, error) {
	var document yamlMap[struct{ Identities yaml.Node }]
	if err := decodeOnlyDocument(text, &document); err != nil {
		return nil, err
	}
	file := document.value
	var section yamlMap[map[string]yaml.Node]
	if err := file.Identities.Decode(&section); err != nil {
		return nil, err
	}
	entries := section.value
	if len(entries) == 0 {
		return nil, errors.New(`it has no identities under a top-level "identities" key`)
	}

	lines := map[string]int{}
	for pair := range slices.Chunk(file.Identities.Content, 2) {
		lines[pair[0].Value] = pair[0].Line
	}
	identities := make(map[string]*client.Identity, len(entries))
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		node := entries[name]
		var entry yamlMap[*identityEntry]
		if err := node.Decode(&entry); err != nil {
			return nil, fmt.Errorf("identity %q: %w", name, err)
		}
		identity, err := entry.value.identity(action)
		if err != nil {
			line, ok := lines[name]
			if !ok {
				// The identity came through a YAML merge or alias, so its key is not among the section's own.
				line = node.Line
			}
			return nil, fmt.Errorf("line %d: identity %q %w", line, name, err)
		}
		identities[name] = identity
	}
	return identities, nil
}

// identity validates an entry for an action, and converts it. e is nil for a YAML null. The result is then
// nil too, which asks the daemon to remove the identity.
func (e *identityEntry) identity(action client.IdentityAction) (identity *client.Identity, err error) {
	levels := []client.Access{client.AccessAdmin, client.AccessRead, client.AccessMetrics, client.AccessUntrusted}
	allowsNull := action != client.IdentityActionAdd && action != client.IdentityActionUpdate
	switch {
	case e == nil && !allowsNull:
		return nil, errors.New("must not be null")
	case e == nil:
		return nil, nil
	case action == client.IdentityActionRemove:
		return nil, errors.New("must be null to be removed")
	case !slices.Contains(levels, client.Access(e.Access)):
		return nil, fmt.Errorf("has invalid access %q: it must be admin, read, metrics or untrusted", e.Access)
	case e.Local == nil && e.Basic == nil && e.Cert == nil:
		return nil, errors.New(`must have at least one of "local", "basic" and "cert"`)
	case e.Basic != nil && e.Basic.value.Password == "":
		return nil, errors.New(`must have a "password" under "basic"`)
	case e.Cert != nil && e.Cert.value.PEM == "":
		return nil, errors.New(`must have a "pem" under "cert"`)
	}
	identity = &client.Identity{Access: client.Access(e.Access)}
	if e.Basic != nil {
		identity.Basic = &client.BasicIdentity{Password: string(e.Basic.value.Password)}
	}
	if e.Cert != nil {
		identity.Cert = &client.CertIdentity{PEM: string(e.Cert.value.PEM)}
	}
	if e.Local != nil {
		text := string(e.Local.value.UserID)
		id, err := strconv.ParseUint(text, 0, 32)
		if err != nil {
			return nil, fmt.Errorf(`must have a "user-id" from 0 to 4294967295 under "local", not %q`, text)
		}
		identity.Local = &client.LocalIdentity{UserID: new(uint32(id))}
	}
	return identity, nil
}

// decodeOnlyDocument decodes YAML text into target. It refuses text with a second document, which would
// otherwise be silently ignored.
func decodeOnlyDocument(text []byte, target any) error {
	root, fault := textfile.ParseYAML(text)
	if fault != nil {
		return fault
	}
	if root == nil {
		return nil
	}
	return root.Decode(target)
}

// yamlMap and yamlScalar check the kind of a YAML node before they decode it. The library's own error
// for a node of the wrong kind would quote the value, which may be a secret.
type (
	yamlMap[T any] struct{ value T }
	yamlScalar     string
)

// UnmarshalYAML implements yaml.Unmarshaler. The library does not call it for a null.
func (m *yamlMap[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected a map of keys and values", node.Line)
	}
	err := node.Decode(&m.value)
	if faults, ok := errors.AsType[*yaml.TypeError](err); ok {
		// The library lists every fault, such as a repeated key, on a line of its own. The first is enough.
		return errors.New(faults.Errors[0])
	}
	return err
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *yamlScalar) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.ScalarNode {
		return fmt.Errorf("line %d: expected a single value", node.Line)
	}
	return node.Decode((*string)(s))
}
