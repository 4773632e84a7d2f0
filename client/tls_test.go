package client_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net/http/httptest"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// issue makes a certificate that is signed by parent, or is self-signed if parent is nil.
func issue(c *C, name string, parent *tls.Certificate) *tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	c.Assert(err, IsNil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: parent == nil, BasicConstraintsValid: true,
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, public, parent.PrivateKey)
	c.Assert(err, IsNil)
	leaf, err := x509.ParseCertificate(der)
	c.Assert(err, IsNil)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func (s *clientSuite) TestPinning(c *C) {
	identity, impostor := issue(c, "identity", nil), issue(c, "identity", nil)
	pin := client.Fingerprint(identity.Leaf.PublicKey.(ed25519.PublicKey))
	for _, t := range []struct {
		promise string
		// signer signs the server's leaf, and shown is the second certificate that the server sends.
		signer, shown *tls.Certificate
		pin, want     string
	}{
		{"the pinned daemon is trusted", identity, identity, pin, ""},
		{"another daemon is not", impostor, impostor, pin, ".*fingerprint is .*, not the pinned one"},
		{"showing the pinned certificate is not enough", impostor, identity, pin, ".*unknown authority.*"},
		{"the chain must be whole", identity, nil, pin, ".*sent 1 certificates, not 2"},
		{"no pin is not blind trust", identity, identity, "", ".*failed to verify certificate.*"},
	} {
		leaf := issue(c, "leaf", t.signer)
		if t.shown != nil {
			leaf.Certificate = append(leaf.Certificate, t.shown.Certificate...)
		}
		server := httptest.NewUnstartedServer(result(`{}`))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*leaf}, ClientAuth: tls.RequireAnyClientCert}
		server.StartTLS()
		// A failure to verify is final, so RetryFor must not delay it.
		p := newClient(c, client.Config{
			BaseURL:     server.URL,
			Fingerprint: t.pin,
			Certificate: issue(c, "me", nil),
			RetryFor:    time.Hour,
		})
		_, err := p.SystemInfo(s.ctx)
		server.Close()
		if t.want == "" {
			c.Check(err, IsNil, Commentf("%s", t.promise))
		} else {
			c.Check(err, ErrorMatches, t.want, Commentf("%s", t.promise))
		}
	}
}

func (*clientSuite) TestBadAddresses(c *C) {
	c.Check(errorOf(client.New(client.Config{BaseURL: "localhost:4000"})), ErrorMatches, "cannot use base URL: .*")
	c.Check(errorOf(client.New(client.Config{BaseURL: "http://localhost", Fingerprint: "X"})),
		ErrorMatches, "cannot pin .*")
}
