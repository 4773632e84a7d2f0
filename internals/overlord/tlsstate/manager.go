// Package tlsstate keeps the daemon's TLS identity. The identity is a long-lived key and a
// self-signed CA certificate, which clients pin. The identity key signs a short-lived leaf
// certificate, which the HTTPS server presents.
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
	// leafRenewal is how long before it expires a leaf is replaced.
	leafRenewal = time.Minute
	// clockSkew is how far certificates are backdated, for clients whose clock is behind the
	// daemon's.
	clockSkew = 5 * time.Minute
)

// Manager serves the daemon's certificates.
type Manager struct {
	key ed25519.PrivateKey
	// identity is the CA certificate for key, signed by key itself.
	identity *x509.Certificate

	mu sync.Mutex
	// leaf is created and renewed by the handshake that needs it, so no timer has to run.
	leaf *tls.Certificate
}

// New loads the identity that is kept under dir, or creates it if there is none. It uses the same
// files as upstream Pebble, so a client's pin stays valid when one daemon replaces the other.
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

// Fingerprint identifies the daemon's key. It is the SHA-384 of the public key, in base32.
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
	// The leaf and the identity have the same subject name. Only the key ids tell OpenSSL that the
	// leaf is not self-signed.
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

// validFor reports whether a certificate is valid now, and will stay valid for the given time. It
// checks the start date too, because the clock may have been set back.
func validFor(certificate *x509.Certificate, while time.Duration) bool {
	now := time.Now()
	return !now.Before(certificate.NotBefore) && now.Add(while).Before(certificate.NotAfter)
}

// loadKey reads the identity key, or creates it if the file does not exist. It never replaces a key
// that it cannot read, because that would silently cut off every client that has pinned the key.
func (m *Manager) loadKey(path string) error {
	der, err := readPEM(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m.createKey(path)
	} else if err != nil {
		return err
	}
	// A failure to parse leaves nil, which is refused like a key of the wrong type.
	parsed, _ := x509.ParsePKCS8PrivateKey(der)
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return fmt.Errorf("%q does not hold an Ed25519 key in PKCS #8 form", path)
	}
	m.key = key
	return nil
}

func (m *Manager) createKey(path string) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	m.key = key
	return writePEM(path, "PRIVATE KEY", der)
}

// loadCertificate reads the identity certificate. It creates a new one if the certificate is
// missing, damaged, expired or for another key, because such a certificate is of no use to any
// client.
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
	m.identity, err = m.sign(template, template, m.public())
	if err != nil {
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

// readPEM returns the contents of the first PEM block in a file, or nil if the file has no block.
// It refuses a file or a directory that is not private to its owner.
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
	dir := client.MakeDir{Path: filepath.Dir(path), MakeParents: true, Permissions: "700"}
	if err := files.MakeDir(dir); err != nil {
		return err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})
	return files.Write(client.WriteFile{Path: path, Permissions: "600"}, bytes.NewReader(text))
}
