package tlsstate_test

import (
	"crypto/ed25519"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	"encoding/base32"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/overlord/tlsstate"
)

func Test(t *testing.T) {
	Suite(&tlsSuite{t: t})
	TestingT(t)
}

type tlsSuite struct{ t *testing.T }

func open(c *C, dir string) *tlsstate.Manager {
	m, err := tlsstate.New(dir)
	c.Assert(err, IsNil)
	return m
}

func served(c *C, m *tlsstate.Manager) *tls.Certificate {
	certificate, err := m.Config().GetCertificate(nil)
	c.Check(err, IsNil)
	return certificate
}

// handshake returns the chain that the client saw, and the server's error.
func handshake(m *tlsstate.Manager, config *tls.Config) ([]*x509.Certificate, error) {
	near, far := net.Pipe()
	serverErr := make(chan error, 1)
	go func() {
		defer far.Close()
		serverErr <- tls.Server(far, m.Config()).Handshake()
	}()
	config.InsecureSkipVerify = true
	conn := tls.Client(near, config)
	// Reading performs the handshake, and returns when the server hangs up.
	_, _ = io.Copy(io.Discard, conn)
	return conn.ConnectionState().PeerCertificates, <-serverErr
}

func (*tlsSuite) TestHandshake(c *C) {
	m := open(c, c.MkDir())
	// Another daemon's certificates serve as the client's: two is a whole chain, and one is only
	// its leaf.
	two := *served(c, open(c, c.MkDir()))
	one := two
	one.Certificate = two.Certificate[:1]

	chain, err := handshake(m, &tls.Config{Certificates: []tls.Certificate{one}})
	c.Assert(err, IsNil)
	c.Assert(chain, HasLen, 2)
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: roots})
	c.Check(err, IsNil)
	sum := sha512.Sum384(chain[1].PublicKey.(ed25519.PublicKey))
	c.Check(m.Fingerprint(), Equals, strings.TrimRight(base32.StdEncoding.EncodeToString(sum[:]), "="))
	c.Check(chain[0].Subject.CommonName, Equals, "pebble-"+m.Fingerprint()[:8])

	_, err = handshake(m, &tls.Config{})
	c.Check(err, ErrorMatches, ".*didn't provide a certificate")
	_, err = handshake(m, &tls.Config{Certificates: []tls.Certificate{two}})
	c.Check(err, ErrorMatches, ".*more than one certificate")
	_, err = handshake(m, &tls.Config{Certificates: []tls.Certificate{one}, MaxVersion: tls.VersionTLS12})
	c.Check(err, ErrorMatches, ".*unsupported versions.*")
}

func (*tlsSuite) TestIdentityLasts(c *C) {
	dir := c.MkDir()
	first, second := open(c, dir), open(c, dir)
	c.Check(second.Fingerprint(), Equals, first.Fingerprint())
	c.Check(served(c, second).Certificate[1], DeepEquals, served(c, first).Certificate[1])

	c.Assert(os.WriteFile(dir+"/tls/identity.pem", []byte("damaged"), 0o600), IsNil)
	c.Check(open(c, dir).Fingerprint(), Equals, first.Fingerprint())

	c.Assert(os.Remove(dir+"/identity/key.pem"), IsNil)
	rekeyed := open(c, dir)
	c.Check(rekeyed.Fingerprint(), Not(Equals), first.Fingerprint())
	identity, err := x509.ParseCertificate(served(c, rekeyed).Certificate[1])
	c.Assert(err, IsNil)
	c.Check(served(c, rekeyed).Leaf.CheckSignatureFrom(identity), IsNil)
}

func (*tlsSuite) TestDamagedKeyIsKept(c *C) {
	dir := c.MkDir()
	open(c, dir)
	c.Assert(os.WriteFile(dir+"/identity/key.pem", []byte("damaged"), 0o600), IsNil)
	_, err := tlsstate.New(dir)
	c.Check(err, ErrorMatches, "cannot set up the TLS identity: .* does not hold an Ed25519 key.*")
	kept, _ := os.ReadFile(dir + "/identity/key.pem")
	c.Check(string(kept), Equals, "damaged")
}

func (*tlsSuite) TestLooseModesAreRefused(c *C) {
	for _, name := range []string{"identity", "identity/key.pem", "tls", "tls/identity.pem"} {
		dir := c.MkDir()
		open(c, dir)
		c.Assert(os.Chmod(dir+"/"+name, 0o755), IsNil)
		_, err := tlsstate.New(dir)
		c.Check(err, ErrorMatches, `.*/`+name+`" must have mode [67]00, not 755`)
	}
}

func (s *tlsSuite) TestLeafIsReplacedInItsLastMinute(c *C) {
	m := open(c, c.MkDir())
	synctest.Test(s.t, func(*testing.T) {
		first := served(c, m)
		time.Sleep(58 * time.Minute)
		c.Check(served(c, m), Equals, first)
		time.Sleep(90 * time.Second)
		c.Check(served(c, m), Not(Equals), first)
	})
}
