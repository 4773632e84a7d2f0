// Package tlsstate keeps the daemon's TLS identity: a lasting key and
// certificate that clients pin, and the short-lived leaf that they sign.
package tlsstate

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
)

const (
	leafLifetime = time.Hour
	// leafRenewal is how long before its end a leaf is replaced.
	leafRenewal = time.Minute
)

// Manager serves the daemon's certificates.
type Manager struct {
	key      ed25519.PrivateKey
	identity *x509.Certificate // of a CA, signed by key

	mu   sync.Mutex
	leaf *tls.Certificate // made by the handshake that needs it, so no timer runs
}

// New loads the identity that is kept under dir, making it if there is none.
// The files are the ones that upstream Pebble uses, so pins survive a change
// of daemon in either direction.
func New(dir string) (*Manager, error) {
	m := new(Manager)
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = m.loadKey(filepath.Join(dir, keyFile))
	}
	if err == nil {
		err = m.loadCertificate(filepath.Join(dir, certificateFile))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up the TLS identity: %w", err)
	}
	return m, nil
}

// Fingerprint identifies the daemon's key: its SHA-384, in base32.
func (m *Manager) Fingerprint() string { return client.Fingerprint(m.public()) }

// Config returns the configuration for an HTTPS server. The handshake only
// proves that the client holds its certificate's key; what that certificate
// may do is decided for each request.
func (m *Manager) Config() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: m.certificate,
		ClientAuth:     tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) != 1 {
				return errors.New("cannot accept a client that sends more than one certificate")
			}
			return nil
		},
	}
}

func (m *Manager) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leaf == nil || !validFor(m.leaf.Leaf, leafRenewal) {
		leaf, err := m.newLeaf()
		if err != nil {
			return nil, fmt.Errorf("cannot make a TLS certificate: %w", err)
		}
		m.leaf = leaf
	}
	return m.leaf, nil
}

func (m *Manager) newLeaf() (*tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := m.template(leafLifetime)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	// Both have one name, so only key ids tell OpenSSL that it is not self-signed.
	template.SubjectKeyId = public[:20]
	template.AuthorityKeyId = m.identity.SubjectKeyId
	leaf, err := m.sign(template, m.identity, public)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{
		Certificate: [][]byte{leaf.Raw, m.identity.Raw},
		PrivateKey:  private,
		Leaf:        leaf,
	}, nil
}

// validFor reports whether a certificate is in date now, and will be for a
// while yet. It looks both ways, as the clock may have been set back.
func validFor(certificate *x509.Certificate, while time.Duration) bool {
	now := time.Now()
	return !now.Before(certificate.NotBefore) && now.Add(while).Before(certificate.NotAfter)
}
