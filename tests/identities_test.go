package tests

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// identitiesSuite tests identities, and the pairing of HTTPS clients.
type identitiesSuite struct{ fixture }

var _ = suite(&identitiesSuite{})

func (s *identitiesSuite) connect(c *C, config client.Config) *client.Client {
	other := must(client.New(config))(c)
	s.cleanup(other.Close)
	return other
}

// stranger returns an HTTPS client with a new certificate, which the daemon does not know.
func (s *identitiesSuite) stranger(c *C, address, fingerprint string) *client.Client {
	public, private, err := ed25519.GenerateKey(nil)
	c.Assert(err, IsNil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))(c)
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	config := client.Config{BaseURL: "https://" + address, Fingerprint: fingerprint, Certificate: certificate}
	return s.connect(c, config)
}

func (s *identitiesSuite) TestAcknowledgedIdentitySurvivesAKill(c *C) {
	address := fmt.Sprintf("127.0.0.1:%d", freePort(c))
	d := s.run(c, "", "--http", address)
	prom := &client.Identity{Access: client.AccessMetrics, Basic: &client.BasicIdentity{Password: sesameHash}}
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{"prom": prom}), IsNil)
	d.stopWith(syscall.SIGKILL)
	d.start("--http", address)

	scrape := func(password string) error {
		config := client.Config{BaseURL: "http://" + address, Username: "prom", Password: password}
		_, err := s.connect(c, config).Metrics(d.ctx)
		return err
	}
	c.Check(scrape("sesame"), IsNil)
	c.Check(scrape("wrong"), ErrorMatches, "access denied")
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionRemove, map[string]*client.Identity{"prom": nil}), IsNil)
	c.Check(scrape("sesame"), ErrorMatches, "access denied")
}

func (s *identitiesSuite) TestChangesAreAudited(c *C) {
	d := s.run(c, "")
	local := &client.LocalIdentity{UserID: new(uint32(54321))}
	reader := &client.Identity{Access: client.AccessRead, Local: local}
	admin := &client.Identity{Access: client.AccessAdmin, Local: local}
	for _, bob := range []*client.Identity{reader, admin, nil} {
		c.Assert(d.EditIdentities(d.ctx, client.IdentityActionReplace, map[string]*client.Identity{"bob": bob}), IsNil)
	}
	for _, event := range []string{"user_created:%d,bob,read", "user_updated:%d,bob,admin", "user_deleted:%d,bob"} {
		d.untilLogged(fmt.Sprintf(`"event":"`+event+`"`, os.Getuid()))
	}
}

func (s *identitiesSuite) TestPairing(c *C) {
	address := fmt.Sprintf("127.0.0.1:%d", freePort(c))
	d := s.run(c, "pairing: {mode: single}", "--https", address)
	window := must(d.OpenPairing(d.ctx, 5*time.Minute))(c)
	first, second := s.stranger(c, address, window.Fingerprint), s.stranger(c, address, window.Fingerprint)

	_, err := first.Plan(d.ctx)
	c.Check(err, ErrorMatches, "access denied")
	c.Check(d.Pair(d.ctx), ErrorMatches, "access denied", Commentf("the socket cannot pair"))
	c.Check(first.Pair(d.ctx), IsNil)
	c.Check(second.Pair(d.ctx), ErrorMatches, "access denied", Commentf("one attempt closes the window"))

	c.Check(d.stop(), Equals, 0)
	d.start("--https", address)
	c.Check(must(first.Identities(d.ctx))(c)["user-1"].Access, Equals, client.AccessAdmin)
	_, err = d.OpenPairing(d.ctx, 0)
	c.Check(err, ErrorMatches, ".*a client has already paired")

	var output strings.Builder
	streams := client.Streams{Stdin: strings.NewReader("remote"), Stdout: &output}
	p := must(first.Exec(d.ctx, client.ExecRequest{Command: []string{"cat"}}, streams))(c)
	c.Check(must(p.Wait(d.ctx))(c), Equals, 0)
	c.Check(output.String(), Equals, "remote")
}

func (s *identitiesSuite) TestPairingNeedsHTTPS(c *C) {
	d := s.run(c, "pairing: {mode: multiple}")
	_, err := d.OpenPairing(d.ctx, 0)
	c.Check(err, ErrorMatches, ".*the daemon runs without --https")
}
