package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// upstreamSuite tries our binary together with upstream Pebble's, whose path is in $PEER. Each one's command line must
// work with the other's daemon, and the two daemons must be able to take turns in one $PEBBLE.
type upstreamSuite struct {
	fixture
	peer string
}

var _ = suite(&upstreamSuite{})

func (s *upstreamSuite) SetUpSuite(c *C) {
	s.peer = os.Getenv("PEER")
	if s.peer == "" {
		c.Skip("PEER does not name an upstream binary")
	}
}

// startPeer runs upstream's daemon in place of ours.
func (s *upstreamSuite) startPeer(d *daemon, args ...string) *daemon {
	d.prepare = func(cmd *exec.Cmd) { cmd.Path = s.peer }
	defer func() { d.prepare = nil }()
	return d.start(args...).settle()
}

// peerCLI runs upstream's command line, and returns all that it printed.
func (s *upstreamSuite) peerCLI(d *daemon, args ...string) (output string, code int) {
	cmd := d.command(args...)
	cmd.Path = s.peer
	text, _ := cmd.CombinedOutput()
	return string(text), cmd.ProcessState.ExitCode()
}

// plainLayer uses only keys that upstream knows.
const plainLayer = `
	services:
	  web: {override: replace, command: "sh -c 'echo hello; exec sleep 600'", startup: enabled}
	checks:
	  up: {override: replace, level: alive, period: 1h, timeout: 1m, threshold: 1,` +
	` exec: {command: test ! -e $WORK/broken}}`

func (s *upstreamSuite) TestSwitchAndGoBack(c *C) {
	plainAddress := fmt.Sprint("127.0.0.1:", freePort(c))
	secureAddress := fmt.Sprint("127.0.0.1:", freePort(c))
	flags := []string{"--http", plainAddress, "--https", secureAddress}
	d := s.startPeer(s.newDaemon(c, plainLayer), flags...)
	remote, certificate := s.overTLS(c, secureAddress, time.Hour, false)
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"bob":  {Access: client.AccessRead, Local: &client.LocalIdentity{UserID: new(uint32(54321))}},
		"prom": {Access: client.AccessMetrics, Basic: &client.BasicIdentity{Password: sesameHash}},
		"ci":   {Access: client.AccessAdmin, Cert: &client.CertIdentity{PEM: certificate}},
	}), IsNil)
	d.cli("notify", "example.com/once")
	d.cli("notify", "example.com/twice")
	d.cli("notify", "--repeat-after", "1h", "example.com/twice", "a=b")
	(&agent{d: d}).breakCheck()
	c.Assert(os.Remove(d.path("broken")), IsNil)

	// userState returns what a switch of daemons must preserve: the identities, the notices, the plan, and the TLS
	// identity that clients pin. It also checks that the logins by certificate and by password still work.
	custom := client.NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}, AllUsers: true}
	userState := func() []any {
		reply, _ := remote.request(c, "GET", "/v1/plan?format=yaml", "")
		remote.transport.CloseIdleConnections()
		scraper := must(client.New(client.Config{BaseURL: "http://prom:sesame@" + plainAddress}))(c)
		defer scraper.Close()
		must(scraper.Metrics(d.ctx))(c)
		c.Assert(reply.StatusCode, Equals, 200)
		return []any{
			must(d.Identities(d.ctx))(c),
			must(d.Notices(d.ctx, custom))(c),
			must(d.Plan(d.ctx))(c),
			reply.TLS.PeerCertificates[1].Raw,
		}
	}
	before := userState()
	lastChange := d.replan().ID
	d.stop()
	saved := d.read("pebble/.pebble.state")

	d.start(flags...).settle()
	c.Check(userState(), DeepEquals, before)
	c.Check((&agent{d: d}).fired(), Equals, "custom-notice example.com/once, custom-notice example.com/twice")
	c.Check(idNumber(c, d.check("up").ChangeID) > idNumber(c, lastChange), Equals, true, Commentf("an id was reused"))
	c.Check(must(d.Status(d.ctx))(c).Status, Equals, client.StateOK)
	d.cli("notify", "example.com/ours")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.read("pebble/.pebble.state"), Equals, saved)

	s.startPeer(d, flags...)
	c.Check(userState(), DeepEquals, before)
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
}

// session is a series of everyday commands, each with a pattern for its output.
var session = []struct{ command, output string }{
	{"version", `client +v1\.\d+.*server +v1\.\d+.*`},
	{"services", `Service +Startup +Current +Since.*\nweb +enabled +active .*`},
	{"logs web", `\S+ \[web\] hello\n`},
	{"add more $WORK/more.yaml", `Layer "more" added.*`},
	{"plan", `services:.*extra:.*web:.*checks:.*`},
	{"replan", `.*`},
	{"signal CONT extra", ``},
	{"stop extra", `.*`},
	{"services extra", `.*extra +enabled +inactive .*`},
	{"changes", `ID +Status .*Done .*Stop service "extra".*`},
	{"checks", `.*\nup +alive +enabled +up .*`},
	{"check up --refresh", `.*status: up.*`},
	{"health", "healthy\n"},
	{"stop-checks up", `Checks stopped: up\n`},
	{"mkdir -p $WORK/a/b", ``},
	{"push $WORK/more.yaml $WORK/a/b/pushed", `.*`},
	{"ls $WORK/a/b", "pushed\n"},
	{"pull $WORK/a/b/pushed $WORK/pulled", `.*`},
	{"exec cat $WORK/pulled", `services: \{extra: .*`},
	{"rm -r $WORK/a", ``},
	{"notify example.com/a k=v", `Recorded notice \d+\n`},
	{"notice custom example.com/a", `.*last-data:\n +k: v\n.*`},
	{"add-identities --from $WORK/bob.yaml", `Added 1 new identity.*`},
	{"identities", `.*\nbob +read +local\n`},
}

// playSession runs each command of the session through run, and checks its exit code and its output.
func playSession(d *daemon, run func(args ...string) (output string, code int)) {
	d.write("more.yaml", "services: {extra: {override: replace, command: sleep 600, startup: enabled}}")
	d.write("bob.yaml", "identities: {bob: {access: read, local: {user-id: 54321}}}")
	for _, step := range session {
		output, code := run(strings.Fields(d.expand(step.command))...)
		d.c.Check(code, Equals, 0, Commentf("%s: %s", step.command, output))
		d.c.Check(output, Matches, "(?s)"+step.output, Commentf("%s", step.command))
	}
}

func (s *upstreamSuite) TestItsCLIAgainstOurDaemon(c *C) {
	d := s.run(c, plainLayer)
	playSession(d, func(args ...string) (string, int) { return s.peerCLI(d, args...) })
	output, code := s.peerCLI(d, "start", "nobody")
	c.Check(output, Contains, `"nobody"`)
	c.Check(code, Equals, 1)
}

func (s *upstreamSuite) TestOurCLIAgainstItsDaemon(c *C) {
	d := s.startPeer(s.newDaemon(c, plainLayer))
	playSession(d, func(args ...string) (string, int) {
		stdout, stderr, code := d.tryCLI(args...)
		return stdout + stderr, code
	})
	newCommands := []string{
		"status", "history", "ports", "layers", "replan --dry-run", "debug stacks", "debug profile cpu",
	}
	for _, command := range newCommands {
		_, stderr, code := d.tryCLI(strings.Fields(command)...)
		c.Check(stderr, Matches, "(?s).*daemon.*", Commentf("%s", command))
		c.Check(code, Not(Equals), 0)
	}
	c.Check(d.service("extra").Current, Equals, client.ServiceInactive, Commentf("the dry run acted"))
}

func (s *upstreamSuite) TestUpstreamRefusesExtensionKeys(c *C) {
	d := s.startPeer(s.newDaemon(c, plainLayer))
	c.Check(d.tryAdd("anchors", "x-base: &base {override: merge}"), ErrorMatches, "(?s).*x-base.*")
}
