package identstate

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/pebble/pebble/client"
)

// The limits on identities, far above real use.
const (
	maxIdentities = 10000
	maxName       = 256
	maxHash       = 1 << 10
	maxPEM        = 32 << 10
)

// Access is a level of rights. Each includes those below it.
type Access int

// The levels, from least to most.
const (
	Untrusted Access = iota
	Metrics
	Read
	Admin
)

var accessNames = [...]client.Access{
	Untrusted: client.AccessUntrusted,
	Metrics:   client.AccessMetrics,
	Read:      client.AccessRead,
	Admin:     client.AccessAdmin,
}

func (a Access) String() string { return string(accessNames[a]) }

// Identity is a caller that the daemon knows. It is never modified.
type Identity struct {
	Name   string
	Access Access
	// UID is nil unless the identity has a local part.
	UID *uint32

	declared    client.Identity
	certificate []byte // in DER; nil if it has none
}

// newIdentity takes anything, since what was saved or imported may break
// today's rules. A part that makes no sense matches nobody, and a level that
// makes none grants nothing. Dropping the identity instead could give more
// rights to a uid that it restricts.
func newIdentity(name string, declared client.Identity) *Identity {
	id := &Identity{Name: name, declared: declared}
	id.Access = max(Untrusted, Access(slices.Index(accessNames[:], declared.Access)))
	if declared.Local != nil {
		id.UID = declared.Local.UserID
	}
	if declared.Cert != nil {
		if block, _ := pem.Decode([]byte(declared.Cert.PEM)); block != nil {
			id.certificate = block.Bytes
		}
	}
	return id
}

// redacted returns the identity as anyone may see it.
func (id *Identity) redacted() client.Identity {
	shown := id.declared
	if shown.Basic != nil {
		shown.Basic = &client.BasicIdentity{Password: client.Redacted}
	}
	if shown.Cert != nil {
		shown.Cert = &client.CertIdentity{PEM: client.Redacted}
	}
	return shown
}

func validate(name string, id *client.Identity) error {
	switch {
	case len(name) > maxName:
		return fmt.Errorf("its name is longer than %d characters", maxName)
	case !validName(name):
		return errors.New(`its name must start with a letter, and hold only letters, digits, "_" and "-"`)
	case !slices.Contains(accessNames[:], id.Access):
		return fmt.Errorf(`access must be "admin", "read", "metrics" or "untrusted", not %q`, id.Access)
	case id.Local == nil && id.Basic == nil && id.Cert == nil:
		return errors.New(`it needs at least one of "local", "basic" and "cert"`)
	case id.Local != nil && id.Local.UserID == nil:
		return errors.New(`"local" needs a user-id`)
	}
	if id.Basic != nil {
		if err := validateHash(id.Basic.Password); err != nil {
			return err
		}
	}
	if id.Cert != nil {
		return validatePEM(id.Cert.PEM)
	}
	return nil
}

func validName(name string) bool {
	for i, c := range name {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		other := '0' <= c && c <= '9' || c == '_' || c == '-'
		if !letter && (i == 0 || !other) {
			return false
		}
	}
	return name != ""
}

func validatePEM(text string) error {
	if len(text) > maxPEM {
		return fmt.Errorf("its pem is longer than %d bytes", maxPEM)
	}
	block, rest := pem.Decode([]byte(text))
	if block == nil || len(bytes.TrimSpace(rest)) > 0 {
		return errors.New("its pem must be exactly one certificate")
	}
	if _, err := x509.ParseCertificate(block.Bytes); err != nil {
		return fmt.Errorf("its pem is not a certificate: %w", err)
	}
	return nil
}
