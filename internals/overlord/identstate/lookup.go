package identstate

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"time"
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

// lessPrivileged settles a credential that two identities share, always the same way
// and on the safe side.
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

// checkUsable checks no signature: a certificate is trusted for being declared,
// and the handshake has shown that the client holds its key.
func checkUsable(certificate *x509.Certificate) error {
	if now := time.Now(); now.Before(certificate.NotBefore) || now.After(certificate.NotAfter) {
		return errors.New("the certificate has expired, or is not valid yet")
	}
	usages := certificate.ExtKeyUsage
	if len(usages)+len(certificate.UnknownExtKeyUsage) > 0 &&
		!slices.Contains(usages, x509.ExtKeyUsageClientAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny) {
		return errors.New("the certificate is not for client authentication")
	}
	return nil
}
