package identstate_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) {
	Suite(&identSuite{t: t})
	TestingT(t)
}

// These are hashes of the password "sesame", made with openssl passwd.
const (
	hash           = "$6$salt$14r3nF05sTyFT6Az9BZiefcxxdriB1dtvMNuQlud3vnILbBU4O2UmqOCZ7Uvskulee0.2lRLq3wyq7GYJOdU80"
	hashWithRounds = "$6$rounds=1000$short$" +
		"6Iqd6.qJry1BJ2ny3C8ht3R6OPx/4wOl2rbhJahExX0h91ro4kXbjJhmkT/DsFNhfZLjVjKHwLEKhDI6OHx8c1"
	sha256Hash = "$5$salt$OxrE/YB.T.kfQ1.N18zgYj6WnkiUTfkNCacavC5DfVC"
)

type identities = map[string]*client.Identity

type identSuite struct {
	t     *testing.T
	dir   string
	store *store.Store
	m     *identstate.Manager
}

func (s *identSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	s.open()
}

func (s *identSuite) TearDownTest(*C) {
	// Close fails after a test that has called breakDisk.
	_ = s.store.Close()
}

func (s *identSuite) open() {
	s.store = store.Open(s.dir + "/state")
	s.m = identstate.New(s.store)
}

func (s *identSuite) restart(c *C) {
	c.Assert(s.store.Close(), IsNil)
	s.open()
}

// breakDisk reopens the manager with a store whose directory is missing, so that every write fails.
func (s *identSuite) breakDisk(c *C) {
	c.Assert(s.store.Close(), IsNil)
	s.dir += "/missing"
	s.open()
}

func local(access client.Access, uid uint32) *client.Identity {
	return &client.Identity{Access: access, Local: &client.LocalIdentity{UserID: &uid}}
}

func basic(hash string) *client.Identity {
	return &client.Identity{Access: "metrics", Basic: &client.BasicIdentity{Password: hash}}
}

func withPEM(access client.Access, text string) *client.Identity {
	return &client.Identity{Access: access, Cert: &client.CertIdentity{PEM: text}}
}

func newCertificate(c *C, template x509.Certificate) (*x509.Certificate, string) {
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	public, private, err := ed25519.GenerateKey(nil)
	c.Assert(err, IsNil)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, public, private)
	c.Assert(err, IsNil)
	certificate, err := x509.ParseCertificate(der)
	c.Assert(err, IsNil)
	return certificate, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func (s *identSuite) apply(action client.IdentityAction, ids identities) ([]identstate.Event, error) {
	return s.m.Apply(client.IdentitiesRequest{Action: action, Identities: ids})
}

func (s *identSuite) mustApply(c *C, action client.IdentityAction, ids identities) []identstate.Event {
	events, err := s.apply(action, ids)
	c.Assert(err, IsNil)
	return events
}

// levels lists each identity as "NAME:ACCESS", in order of name.
func (s *identSuite) levels() string {
	list := s.m.List()
	var levels []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		levels = append(levels, name+":"+string(list[name].Access))
	}
	return strings.Join(levels, " ")
}

func (s *identSuite) TestActions(c *C) {
	s.mustApply(c, "add", identities{"a": local("read", 1), "b": local("admin", 2)})
	s.mustApply(c, "update", identities{"a": basic(hash)})
	c.Check(s.m.ByUID(1), IsNil)
	events := s.mustApply(c, "replace", identities{
		"a": local("read", 1), "b": nil, "c": local("untrusted", 2), "ghost": nil,
	})
	c.Check(events, DeepEquals, []identstate.Event{
		{Kind: identstate.Updated, Name: "a", Access: identstate.Read},
		{Kind: identstate.Deleted, Name: "b"},
		{Kind: identstate.Created, Name: "c", Access: identstate.Untrusted},
	})
	s.mustApply(c, "remove", identities{"a": nil})
	s.restart(c)
	c.Check(s.levels(), Equals, "c:untrusted")
	c.Check(s.m.ByUID(2).Name, Equals, "c")
}

func (s *identSuite) TestNoOpWritesNothing(c *C) {
	s.mustApply(c, "add", identities{"a": local("read", 1)})
	before, err := os.ReadFile(s.dir + "/state")
	c.Assert(err, IsNil)
	c.Check(s.mustApply(c, "update", identities{"a": local("read", 1)}), HasLen, 0)
	after, _ := os.ReadFile(s.dir + "/state")
	c.Check(string(after), Equals, string(before))
}

func (s *identSuite) TestRefusedRequestChangesNothing(c *C) {
	s.mustApply(c, "add", identities{"old": local("read", 1)})
	_, text := newCertificate(c, x509.Certificate{})
	crowd := identities{}
	for i := range 10000 {
		crowd[fmt.Sprint("n", i)] = basic(hash)
	}
	for _, t := range []struct {
		action  client.IdentityAction
		ids     identities
		message string
	}{
		{"bogus", nil, `.*action must be .*, not "bogus"`},
		{"add", identities{"old": basic(hash), "a": basic(hash)}, "identities already exist: old"},
		{
			"update", identities{"old": basic(hash), "x": basic(hash), "y\n": basic(hash)},
			`identities do not exist: x, "y\\n"`,
		},
		{"remove", identities{"old": nil, "x": nil}, "identities do not exist: x"},
		{"remove", identities{"old": basic(hash)}, ".*must be null"},
		{"add", identities{"x": nil}, ".*must not be null"},
		{
			"add", identities{"a": basic(hash), "x": local("admin", 1)},
			".*user-id 1 would belong to more than one: old, x",
		},
		{"add", identities{"": basic(hash)}, ".*must start with a letter.*"},
		{"add", identities{"1x": basic(hash)}, ".*must start with a letter.*"},
		{"add", identities{"a,b": basic(hash)}, ".*must start with a letter.*"},
		{"add", identities{strings.Repeat("n", 257): basic(hash)}, ".*longer than 256 characters"},
		{"add", identities{"x": local("root", 2)}, `.*access must be .*, not "root"`},
		{"add", identities{"x": {Access: "read"}}, ".*at least one of.*"},
		{"add", identities{"x": {Access: "read", Local: &client.LocalIdentity{}}}, ".*needs a user-id"},
		{"add", identities{"x": basic("")}, ".*needs a password.*"},
		{"add", identities{"x": basic("$6$rounds=1000001$s$h")}, ".*more than 1000000 rounds"},
		{"add", identities{"x": basic("$6$rounds=1000,rounds=999999999$s$h")}, ".*more than 1000000 rounds"},
		{"add", identities{"x": withPEM("read", "text")}, ".*exactly one certificate"},
		{"add", identities{"x": withPEM("read", text+text)}, ".*exactly one certificate"},
		{"replace", crowd, ".*more than 10000"},
	} {
		_, err := s.apply(t.action, t.ids)
		c.Check(err, ErrorMatches, t.message)
		c.Check(s.levels(), Equals, "old:read")
	}
}

func (s *identSuite) TestListHidesSecrets(c *C) {
	_, text := newCertificate(c, x509.Certificate{})
	s.mustApply(c, "add", identities{"b": basic(hash), "c": withPEM("read", text)})
	c.Check(s.m.List(), DeepEquals, map[string]client.Identity{"b": *basic("*****"), "c": *withPEM("read", "*****")})
	c.Check(s.m.ByPassword("b", "sesame"), NotNil)
}

func (s *identSuite) TestByPassword(c *C) {
	s.mustApply(c, "add", identities{"plain": basic(hash), "rounds": basic(hashWithRounds),
		"sha256": basic(sha256Hash), "clear": basic("sesame"), "local": local("read", 1)})
	for name, want := range map[string]bool{
		"plain": true, "rounds": true, "sha256": false, "clear": false, "local": false, "ghost": false,
	} {
		c.Check(s.m.ByPassword(name, "sesame") != nil, Equals, want, Commentf("%s", name))
	}
	for _, wrong := range []string{"", "Sesame", hash, strings.Repeat("x", 1<<20)} {
		c.Check(s.m.ByPassword("plain", wrong), IsNil)
	}
}

func (s *identSuite) TestByCertificate(c *C) {
	for _, t := range []struct {
		template x509.Certificate
		usable   bool
	}{
		{x509.Certificate{}, true},
		{x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true},
		{x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, false},
		{x509.Certificate{NotAfter: time.Now().Add(-time.Minute)}, false},
		{x509.Certificate{NotBefore: time.Now().Add(time.Minute)}, false},
	} {
		certificate, text := newCertificate(c, t.template)
		c.Check(s.m.ByCertificate(certificate), IsNil)
		s.mustApply(c, "replace", identities{"x": withPEM("admin", text)})
		c.Check(s.m.ByCertificate(certificate) != nil, Equals, t.usable)
	}
}

func (s *identSuite) TestSharedCertificateGetsTheLesserLevel(c *C) {
	certificate, text := newCertificate(c, x509.Certificate{})
	s.mustApply(c, "add", identities{
		"a": withPEM("admin", text), "b": withPEM("read", text), "c": withPEM("admin", text),
	})
	c.Check(s.m.ByCertificate(certificate).Name, Equals, "b")
}

func (s *identSuite) TestFailingDisk(c *C) {
	s.breakDisk(c)
	c.Check(s.mustApply(c, "replace", identities{"ghost": nil}), HasLen, 0)

	_, err := s.apply("add", identities{"b": local("admin", 2)})
	c.Check(err, testutil.ErrorIs, identstate.ErrNotSaved)
	c.Check(s.levels(), Equals, "")

	_, err = s.m.Seed(identities{"b": local("admin", 2)})
	c.Check(err, IsNil)
	c.Check(s.m.ByUID(2).Access, Equals, identstate.Admin)
	_, err = s.apply("replace", identities{"b": local("admin", 2)})
	c.Check(errors.Is(err, identstate.ErrNotSaved), Equals, true, Commentf("success would claim that it is on disk"))

	c.Assert(os.Mkdir(s.dir, 0o700), IsNil)
	s.mustApply(c, "add", identities{"c": local("read", 3)})
	s.restart(c)
	c.Check(s.levels(), Equals, "b:admin c:read")
}

const upstreamIdentities = `{
	"old.name": {"access": "untrusted", "local": {"user-id": 1}},
	"odd": {"access": "future", "local": {"user-id": 2}},
	"web": {"access": "admin", "basic": {"password": "` + hash + `"}}}`

func (s *identSuite) checkImported(c *C) {
	c.Check(s.m.ByUID(1).Access, Equals, identstate.Untrusted)
	c.Check(s.m.ByUID(2).Access, Equals, identstate.Untrusted)
	c.Check(s.m.ByPassword("web", "sesame").Access, Equals, identstate.Admin)
	_, err := s.m.OpenPairing(plan.PairingSingle, 0)
	c.Check(err, ErrorMatches, ".*already paired")
}

func (s *identSuite) TestImport(c *C) {
	records, err := identstate.Import(json.RawMessage(upstreamIdentities), true)
	c.Assert(err, IsNil)
	s.m.Adopt(records)
	s.checkImported(c)

	c.Assert(s.store.Commit(records...), IsNil)
	s.restart(c)
	s.checkImported(c)
	s.mustApply(c, "remove", identities{"old.name": nil})

	_, err = identstate.Import(json.RawMessage(`[]`), false)
	c.Check(err, ErrorMatches, "cannot import identities: .*")
}

func (s *identSuite) pair(c *C, mode plan.PairingMode, certificate *x509.Certificate) error {
	_, err := s.m.OpenPairing(mode, 0)
	c.Assert(err, IsNil)
	c.Check(s.m.PairingOpen(), Equals, true, Commentf("a window has been opened"))
	_, err = s.m.Pair(mode, certificate)
	c.Check(s.m.PairingOpen(), Equals, false, Commentf("one pairing closes the window"))
	return err
}

func (s *identSuite) TestPairing(c *C) {
	known, text := newCertificate(c, x509.Certificate{})
	fresh, _ := newCertificate(c, x509.Certificate{})
	expired, _ := newCertificate(c, x509.Certificate{NotAfter: time.Now().Add(-time.Minute)})
	s.mustApply(c, "add", identities{"user-1": withPEM("read", text)})

	_, err := s.m.Pair(plan.PairingMultiple, fresh)
	c.Check(err, Equals, identstate.ErrWindowClosed)
	c.Check(s.pair(c, plan.PairingSingle, expired), ErrorMatches, "cannot pair: the certificate has expired.*")
	c.Check(s.pair(c, plan.PairingSingle, fresh), IsNil)
	c.Check(s.pair(c, plan.PairingMultiple, known), IsNil)

	s.restart(c)
	c.Check(s.levels(), Equals, "user-1:read user-2:admin")
	c.Check(s.m.ByCertificate(fresh).Name, Equals, "user-2")
	_, err = s.m.OpenPairing(plan.PairingSingle, 0)
	c.Check(err, ErrorMatches, ".*already paired")
}

func (s *identSuite) TestPairingObeysThePlan(c *C) {
	for _, mode := range []plan.PairingMode{"", plan.PairingDisabled} {
		_, err := s.m.OpenPairing(mode, 0)
		c.Check(err, ErrorMatches, ".*pairing is disabled.*")
	}
	_, err := s.m.OpenPairing(plan.PairingMultiple, time.Hour)
	c.Check(err, ErrorMatches, ".*between 0s and 10m0s")
	_, err = s.m.OpenPairing(plan.PairingMultiple, 0)
	c.Assert(err, IsNil)
	certificate, _ := newCertificate(c, x509.Certificate{})
	_, err = s.m.Pair(plan.PairingDisabled, certificate)
	c.Check(err, Equals, identstate.ErrWindowClosed)
}

func (s *identSuite) TestWindowClosesByItself(c *C) {
	synctest.Test(s.t, func(*testing.T) {
		until, err := s.m.OpenPairing(plan.PairingMultiple, time.Minute)
		c.Check(err, IsNil)
		time.Sleep(time.Until(until) - time.Second)
		c.Check(s.m.PairingOpen(), Equals, true, Commentf("a second of the window is left"))
		time.Sleep(time.Second)
		c.Check(s.m.PairingOpen(), Equals, false, Commentf("the window has run out"))
	})
}

// FuzzApply checks that a request applies wholly or not at all, and that no
// hash can crash a login.
func FuzzApply(f *testing.F) {
	f.Add(`{"action":"add","identities":` + upstreamIdentities + `}`)
	f.Add(`{"action":"replace","identities":{` +
		`"a":{"access":"read","basic":{"password":"$6$rounds=1$$x"},"local":{"user-id":0}},"b":null}}`)
	f.Fuzz(func(t *testing.T, body string) {
		var req client.IdentitiesRequest
		if json.Unmarshal([]byte(body), &req) != nil {
			return
		}
		m := identstate.New(store.Open(""))
		events, err := m.Apply(req)
		list := m.List()
		appliedDespiteError := err != nil && len(list) > 0
		if len(list) != len(events) || appliedDespiteError {
			t.Fatalf("%v and %v left %v", events, err, list)
		}
		for name := range req.Identities {
			if m.ByPassword(name, "wrong") != nil {
				t.Fatalf("%q took a wrong password", name)
			}
		}
	})
}
