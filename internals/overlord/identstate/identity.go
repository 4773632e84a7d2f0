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

// These are the limits on identities. They are far above any real use.
const (
	maxIdentities = 10000
	maxName       = 256
	maxHash       = 1 << 10
	maxPEM        = 32 << 10
	// maxRounds limits the rounds of a password's hash, which bounds the cost of one login attempt.
	maxRounds = 1_000_000
)

// Access is a level of rights. Each level includes the rights of the levels below it.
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

	// declared is the identity as it was given to the daemon, including its secrets.
	declared client.Identity
	// certificate is in DER form, or nil if the identity has no certificate.
	certificate []byte
}

// newIdentity accepts any declaration, because a saved or imported identity may break today's
// rules. A credential that makes no sense matches no caller, and an unknown access level grants
// nothing. Dropping such an identity would be less safe, because it may exist to restrict a uid
// that would otherwise have more rights.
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

// redacted returns the identity with its password hash and its certificate hidden.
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

// validate checks one identity of a request. A nil identity asks for a removal, and is always
// valid.
func validate(name string, id *client.Identity) error {
	switch {
	case id == nil:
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

// validateHash refuses a password hash that is empty, or would be costly to check. A hash in an
// unsupported form is accepted, as it always has been, and matches no password.
func validateHash(hash string) error {
	switch {
	case hash == "":
		return errors.New(`"basic" needs a password, hashed as by "openssl passwd -6"`)
	case len(hash) > maxHash:
		return fmt.Errorf("its password hash is longer than %d bytes", maxHash)
	}
	// Check every rounds option, because the hash's decoder accepts a list of them and uses the
	// last.
	for field := range strings.FieldsFuncSeq(hash, func(c rune) bool { return c == '$' || c == ',' }) {
		if digits, ok := strings.CutPrefix(field, "rounds="); ok {
			// On overflow ParseUint returns the largest value, which is refused too.
			if rounds, _ := strconv.ParseUint(digits, 10, 64); rounds > maxRounds {
				return fmt.Errorf("its password hash has more than %d rounds", maxRounds)
			}
		}
	}
	return nil
}
