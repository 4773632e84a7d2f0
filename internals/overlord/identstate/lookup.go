package identstate

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-crypt/crypt/algorithm/shacrypt"
)

// snapshot is all the identities at one moment. It is never modified.
type snapshot struct {
	byName        map[string]*Identity
	byUID         map[uint32]*Identity
	byCertificate map[string]*Identity
}

func newSnapshot(identities map[string]*Identity) *snapshot {
	s := &snapshot{byName: identities, byUID: make(map[uint32]*Identity), byCertificate: make(map[string]*Identity)}
	for _, id := range identities {
		if id.UID != nil {
			s.byUID[*id.UID] = lessPrivileged(id, s.byUID[*id.UID])
		}
		if key := string(id.certificate); key != "" {
			s.byCertificate[key] = lessPrivileged(id, s.byCertificate[key])
		}
	}
	return s
}

// lessPrivileged chooses between two identities that share a credential. For safety it picks the
// one with less access. Between equals it picks the first by name, so the choice is always the
// same. rival may be nil.
func lessPrivileged(id, rival *Identity) *Identity {
	if rival != nil && cmp.Or(cmp.Compare(rival.Access, id.Access), cmp.Compare(rival.Name, id.Name)) < 0 {
		return rival
	}
	return id
}

// ByUID returns the local identity with a uid, or nil.
func (m *Manager) ByUID(uid uint32) *Identity {
	return m.snapshot.Load().byUID[uid]
}

// ByCertificate returns the identity with exactly this certificate, or nil if
// there is none or the certificate is not fit for use.
func (m *Manager) ByCertificate(certificate *x509.Certificate) *Identity {
	if checkUsable(certificate) != nil {
		return nil
	}
	return m.snapshot.Load().byCertificate[string(certificate.Raw)]
}

// checkUsable checks a client certificate's dates and its purpose. It checks no signature: a
// certificate is trusted because an identity declares it, and the TLS handshake has shown that the
// client holds its key.
func checkUsable(certificate *x509.Certificate) error {
	now := time.Now()
	if now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		return errors.New("the certificate has expired, or is not valid yet")
	}
	usages := certificate.ExtKeyUsage
	isRestricted := len(usages)+len(certificate.UnknownExtKeyUsage) > 0
	allowsClients := slices.Contains(usages, x509.ExtKeyUsageClientAuth) ||
		slices.Contains(usages, x509.ExtKeyUsageAny)
	if isRestricted && !allowsClients {
		return errors.New("the certificate is not for client authentication")
	}
	return nil
}

// Anyone who can connect can make the daemon hash a password. So the cost of one attempt is
// bounded, and so is the number of attempts that run at once.
const (
	maxPassword = 1 << 10
	// maxHashWait is how long an attempt waits for its turn. It keeps a flood of attempts from
	// leaving a queue that lasts long after the flood.
	maxHashWait = 5 * time.Second
)

// ByPassword returns the named identity if it has a password and the given password matches.
// Otherwise it returns nil. It may wait for other attempts to finish hashing.
func (m *Manager) ByPassword(name, password string) *Identity {
	if len(password) > maxPassword || m.withPassword(name) == nil {
		return nil
	}
	select {
	case m.hashing <- struct{}{}:
		defer func() { <-m.hashing }()
	case <-time.After(maxHashWait):
		return nil
	}
	// Look the identity up again, because it may have been changed or removed during the wait.
	if id := m.withPassword(name); id != nil && matches(id.declared.Basic.Password, password) {
		return id
	}
	return nil
}

func (m *Manager) withPassword(name string) *Identity {
	if id := m.snapshot.Load().byName[name]; id != nil && id.declared.Basic != nil {
		return id
	}
	return nil
}

// matches reports whether a password matches a SHA-512 crypt hash.
func matches(hash, password string) bool {
	if !strings.HasPrefix(hash, "$6$") || validateHash(hash) != nil {
		return false
	}
	digest, err := shacrypt.Decode(hash)
	return err == nil && digest.Match(password)
}
