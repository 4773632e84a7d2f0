package identstate

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
)

// The limits on identities, far above real use.
const (
	maxIdentities = 10000
	maxName       = 256
	maxHash       = 1 << 10
	maxPEM        = 32 << 10
	maxRounds     = 1_000_000 // of a password's hash, which bounds the cost of one attempt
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
	case id == nil: // a removal
		return nil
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
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return name != "" && strings.Contains(letters, name[:1]) && strings.Trim(name, letters+"0123456789_-") == ""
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

// validateHash refuses only what would be costly. A hash in another form is
// accepted, as it always has been, and matches no password.
func validateHash(hash string) error {
	switch {
	case hash == "":
		return errors.New(`"basic" needs a password, hashed as by "openssl passwd -6"`)
	case len(hash) > maxHash:
		return fmt.Errorf("its password hash is longer than %d bytes", maxHash)
	}
	// The decoder takes a list of options, in which the last one wins.
	for field := range strings.FieldsFuncSeq(hash, func(c rune) bool { return c == '$' || c == ',' }) {
		if digits, ok := strings.CutPrefix(field, "rounds="); ok {
			if rounds, _ := strconv.ParseUint(digits, 10, 64); rounds > maxRounds { // overflow gives the maximum
				return fmt.Errorf("its password hash has more than %d rounds", maxRounds)
			}
		}
	}
	return nil
}
