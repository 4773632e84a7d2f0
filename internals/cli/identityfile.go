package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/textfile"
)

const maxIdentityFileSize = 4 << 20

// identityEntry is an identity as a file gives it. Other keys are ignored.
type identityEntry struct {
	Access client.Access
	Local  *localEntry
	Basic  *client.BasicIdentity
	Cert   *client.CertIdentity
}

type localEntry struct {
	// UserID is parsed by hand, as YAML would round 1.5 to another user.
	UserID string `yaml:"user-id"`
}

// readIdentities reads a file of identities that action is to be applied to.
// The daemon checks them again, but only here can an error give its line.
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
	var file struct{ Identities yaml.Node }
	if err := decodeOnlyDocument(text, &file); err != nil {
		return nil, err
	}
	var entries map[string]yaml.Node
	if err := file.Identities.Decode(&entries); err != nil {
		return nil, plainYAMLError(err)
	}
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
		var entry *identityEntry
		if err := node.Decode(&entry); err != nil {
			return nil, fmt.Errorf("identity %q: %w", name, plainYAMLError(err))
		}
		identity, err := entry.identity(action)
		if err != nil {
			line, ok := lines[name]
			if !ok { // it came through a merge or an alias
				line = node.Line
			}
			return nil, fmt.Errorf("line %d: identity %q %w", line, name, err)
		}
		identities[name] = identity
	}
	return identities, nil
}

// identity converts an entry. A null one gives nil, which asks for a removal.
func (e *identityEntry) identity(action client.IdentityAction) (identity *client.Identity, err error) {
	levels := []client.Access{client.AccessAdmin, client.AccessRead, client.AccessMetrics, client.AccessUntrusted}
	switch {
	case e == nil && (action == client.IdentityActionAdd || action == client.IdentityActionUpdate):
		return nil, errors.New("must not be null")
	case e == nil:
		return nil, nil
	case action == client.IdentityActionRemove:
		return nil, errors.New("must be null to be removed")
	case !slices.Contains(levels, e.Access):
		return nil, fmt.Errorf("has invalid access %q: it must be admin, read, metrics or untrusted", e.Access)
	case e.Local == nil && e.Basic == nil && e.Cert == nil:
		return nil, errors.New(`must have at least one of "local", "basic" and "cert"`)
	case e.Basic != nil && e.Basic.Password == "":
		return nil, errors.New(`must have a "password" under "basic"`)
	case e.Cert != nil && e.Cert.PEM == "":
		return nil, errors.New(`must have a "pem" under "cert"`)
	}
	identity = &client.Identity{Access: e.Access, Basic: e.Basic, Cert: e.Cert}
	if e.Local != nil {
		id, err := strconv.ParseUint(e.Local.UserID, 0, 32)
		if err != nil {
			return nil, fmt.Errorf(`must have a "user-id" from 0 to 4294967295 under "local", not %q`, e.Local.UserID)
		}
		identity.Local = &client.LocalIdentity{UserID: new(uint32(id))}
	}
	return identity, nil
}

// decodeOnlyDocument refuses a second document, which would be lost.
func decodeOnlyDocument(text []byte, target any) error {
	root, fault := textfile.ParseYAML(text)
	if fault != nil {
		return fault
	}
	if root == nil {
		return nil
	}
	if err := root.Decode(target); err != nil {
		return plainYAMLError(err)
	}
	return nil
}

// plainYAMLError keeps the first fault, on one line. One of the wrong type is
// reworded, as the library would quote the value, which may be a secret.
func plainYAMLError(err error) error {
	typeErr, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
	}
	line, fault, isMismatch := strings.Cut(typeErr.Errors[0], "cannot unmarshal ")
	switch {
	case !isMismatch:
		return errors.New(line)
	case strings.HasPrefix(fault, "!!map"), strings.HasSuffix(fault, "into string"), strings.HasSuffix(fault, "Access"):
		return errors.New(line + "expected a single value")
	}
	return errors.New(line + "expected a map of keys and values")
}
