package client

import (
	"crypto/ed25519"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"errors"
	"fmt"
)

// Fingerprint returns the fingerprint of a daemon's identity key. A client puts it in [Config.Fingerprint] to pin that
// daemon, which means to trust that daemon and no other server.
func Fingerprint(key ed25519.PublicKey) string {
	sum := sha512.Sum384(key)
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(sum[:])
}

func (config *Config) tls() *tls.Config {
	settings := &tls.Config{MinVersion: tls.VersionTLS13}
	if config.Certificate != nil {
		settings.Certificates = []tls.Certificate{*config.Certificate}
	}
	if pin := config.Fingerprint; pin != "" {
		// The daemon's certificates are self-signed and name no host, so the
		// pin replaces the standard verification.
		settings.InsecureSkipVerify = true
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			if err := verifyPinned(state.PeerCertificates, pin); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	return settings
}

// verifyPinned checks that chain has two certificates: a valid leaf, and then the identity certificate that signed the
// leaf. The identity certificate's key must have the fingerprint pin.
func verifyPinned(chain []*x509.Certificate, pin string) error {
	if len(chain) != 2 {
		return fmt.Errorf("server sent %d certificates, not 2", len(chain))
	}
	leaf, identity := chain[0], chain[1]
	key, ok := identity.PublicKey.(ed25519.PublicKey)
	if !ok {
		return errors.New("server's identity key is not Ed25519")
	}
	if got := Fingerprint(key); got != pin {
		return fmt.Errorf("server's fingerprint is %s, not the pinned one", got)
	}
	roots := x509.NewCertPool()
	roots.AddCert(identity)
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots})
	return err
}
