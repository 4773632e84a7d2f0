// Package tlsstate keeps the daemon's TLS identity: a lasting key and
// certificate that clients pin, and the short-lived leaf that they sign.
package tlsstate

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/files"
	"github.com/pebble/pebble/internals/textfile"
)

const (
	keyFile         = "identity/key.pem"
	certificateFile = "tls/identity.pem"
	maxPEMFile      = 64 << 10

	identityLifetime = 3660 * 24 * time.Hour
	leafLifetime     = time.Hour
	// leafRenewal is how long before its end a leaf is replaced.
	leafRenewal = time.Minute
	// clockSkew backdates certificates, for clients whose clock is behind ours.
	clockSkew = 5 * time.Minute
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

// loadKey never replaces a key that it cannot read: that would silently cut
// off every client that pinned it.
func (m *Manager) loadKey(path string) error {
	der, err := readPEM(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, m.key, err = ed25519.GenerateKey(nil); err != nil {
			return err
		}
		if der, err = x509.MarshalPKCS8PrivateKey(m.key); err != nil {
			return err
		}
		return writePEM(path, "PRIVATE KEY", der)
	} else if err != nil {
		return err
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(der) // a failure leaves nil, refused below
	var ok bool
	if m.key, ok = parsed.(ed25519.PrivateKey); !ok {
		return fmt.Errorf("%q does not hold an Ed25519 key in PKCS #8 form", path)
	}
	return nil
}

// loadCertificate replaces a certificate that is damaged, expired or for
// another key, none of which is of use to any client.
func (m *Manager) loadCertificate(path string) error {
	der, err := readPEM(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	m.identity, err = x509.ParseCertificate(der)
	if err == nil && m.public().Equal(m.identity.PublicKey) && time.Now().Before(m.identity.NotAfter) {
		return nil
	}
	template := m.template(identityLifetime)
	template.IsCA = true
	template.MaxPathLenZero = true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature
	if m.identity, err = m.sign(template, template, m.public()); err != nil {
		return err
	}
	return writePEM(path, "CERTIFICATE", m.identity.Raw)
}

func (m *Manager) public() ed25519.PublicKey { return m.key.Public().(ed25519.PublicKey) }

func (m *Manager) template(lifetime time.Duration) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: "pebble-" + m.Fingerprint()[:8]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(lifetime),
		BasicConstraintsValid: true,
	}
}

func (m *Manager) sign(template, issuer *x509.Certificate, subject ed25519.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, subject, m.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// readPEM returns the first block of a private file, or nothing if it has none.
func readPEM(path string) ([]byte, error) {
	if err := checkMode(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := checkMode(path, 0o600); err != nil {
		return nil, err
	}
	text, err := textfile.ReadRegular(path, maxPEMFile)
	if block, _ := pem.Decode(text); block != nil {
		return block.Bytes, err
	}
	return nil, err
}

func checkMode(path string, want fs.FileMode) error {
	info, err := os.Stat(path)
	if err == nil && info.Mode().Perm() != want {
		return fmt.Errorf("%q must have mode %03o, not %03o", path, want, info.Mode().Perm())
	}
	return err
}

func writePEM(path, blockType string, der []byte) error {
	if err := files.MakeDir(client.MakeDir{Path: filepath.Dir(path), MakeParents: true, Permissions: "700"}); err != nil {
		return err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
	return files.Write(client.WriteFile{Path: path, Permissions: "600"}, bytes.NewReader(text))
}
