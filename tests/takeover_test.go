package tests

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// takeoverSuite tests "pebble takeover", which moves the work of the daemon that Juju started (the outer
// daemon) to our daemon, run as one of its services. It also tests what happens when either daemon ends.
type takeoverSuite struct{ fixture }

var _ = suite(&takeoverSuite{})

// workload is a layer whose service "web" writes each start and stop to $WORK/events. The service takes
// a while to stop, so a new process that did not wait for the old one would show in the order of events.
// If $WORK/refuse exists, the next start fails.
const workload = `
	services:
	  web:
	    override: replace
	    startup: enabled
	    command: sh -c 'trap "sleep 0.3; echo stop >> $WORK/events; exit" TERM;
	      test -e $WORK/refuse && rm $WORK/refuse && exit 3;
	      sleep 600 & echo start >> $WORK/events; echo hello; wait'
	    on-failure: shutdown
	    on-check-failure: {up: restart}
	  spare: {override: replace, command: sleep 600}
	checks:
	  up:
	    override: replace
	    level: alive
	    period: 1h
	    timeout: 30s
	    threshold: 1
	    exec: {command: test ! -e $WORK/broken}`

func (s *takeoverSuite) running(c *C) *pod {
	p := s.newPod(c, workload).boot()
	p.replan()
	return p
}

func (s *takeoverSuite) TestMovesTheWork(c *C) {
	var forwarded atomic.Int32
	loki := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { forwarded.Add(1) }))
	defer loki.Close()
	p := s.running(c)
	p.add("charm", fmt.Sprintf(`
		log-targets:
		  loki:
		    override: replace
		    type: loki
		    location: %q
		    services: [all]`, loki.URL))
	before := p.bootID()

	var refused atomic.Int32
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
			if conn, err := net.Dial("unix", p.socket); err != nil {
				refused.Add(1)
			} else {
				conn.Close()
			}
		}
	}()
	defer close(done)
	p.takeover()
	c.Check(refused.Load(), Equals, int32(0))

	after := p.bootID()
	c.Check(after, Not(Equals), before)
	c.Check(p.events(), Equals, "start stop start")
	c.Check(p.service("web").Current, Equals, client.ServiceActive)
	c.Check(p.service("spare").Current, Equals, client.ServiceInactive)
	c.Check(p.check("up").Status, Equals, client.CheckUp)
	c.Check(must(p.Plan(p.ctx))(c), Not(Contains), "takeover")
	c.Check(must(p.Status(p.ctx))(c).Status, Equals, client.StateOK)
	p.until("logs are forwarded", func() bool { return forwarded.Load() > 0 })

	plan := must(p.outer.Plan(p.ctx))(c)
	c.Check(plan, Not(Matches), `(?s).*(startup: enabled|up: restart|exec:).*`)
	c.Check(plan, Contains, "- -all")
	c.Check(p.outer.service("web").Current, Equals, client.ServiceInactive)
	p.until("the output is in the log twice", func() bool { return strings.Count(p.log(), "Z [web] hello\n") == 2 })
	c.Check(p.log(), Not(Contains), "[takeover-daemon]")

	output, code := p.tryTakeover()
	c.Check(code, Equals, 0)
	c.Check(output, Matches, "Nothing to do: .*\n")
	p.replan()
	c.Check(p.bootID(), Equals, after)
	c.Check(must(p.outer.Plan(p.ctx))(c), Equals, plan)

	c.Check(p.stop(), Equals, 0)
	c.Check(p.events(), Equals, "start stop start stop")
}

func (s *takeoverSuite) TestAServiceThatWasFailingMayGoOnFailing(c *C) {
	p := s.newPod(c, `
		services:
		  bad:
		    override: replace
		    command: "sh -c 'test -e $WORK/die && exit 1; exec sleep 600'"
		    backoff-delay: 1h
		    backoff-limit: 1h`).boot()
	p.do(p.Start(p.ctx, "bad"))
	p.write("die", "")
	p.kill("bad")
	p.untilService("bad", client.ServiceBackoff)
	p.takeover().untilService("bad", client.ServiceBackoff)
	c.Check(p.outer.service("bad").Current, Equals, client.ServiceInactive)
}

func (s *takeoverSuite) TestValuesKeepTheirNewlines(c *C) {
	p := s.newPod(c, `
		services:
		  web:
		    override: replace
		    command: sleep 600
		    environment: {A: "\na\n", B: "\n\nb", C: " c\n\n", D: "d\n|4"}`)
	output := p.boot().takeover().cli("exec", "--context", "web", "--", "sh", "-c", `printf '%s,' "$A" "$B" "$C" "$D"`)
	c.Check(output, Equals, "\na\n,\n\nb, c\n\n,d\n|4,")
}

func (s *takeoverSuite) TestALayerThatComesMeanwhileIsNotLost(c *C) {
	p := s.running(c)
	before := p.bootID()
	command := p.command(takeoverArgs()...)
	c.Assert(command.Start(), IsNil)
	p.until("the service stops there", func() bool { return strings.HasPrefix(p.events(), "start stop") })
	p.outer.add("late", "services: {late: {override: replace, command: sleep 600}}")
	c.Check(command.Wait(), ErrorMatches, "exit status 1")
	c.Check(p.bootID(), Equals, before, Commentf("the socket is swapped back"))
	c.Check(p.events(), Equals, "start stop start stop start")
	c.Check(p.takeover().service("late").Current, Equals, client.ServiceInactive)
}

func (s *takeoverSuite) TestAnotherRequestThatComesMeanwhileIsNotLost(c *C) {
	p := s.running(c)
	failsFor := func(what string, request func()) {
		var output strings.Builder
		events := p.events()
		command := p.command(takeoverArgs()...)
		command.Stderr = &output
		c.Assert(command.Start(), IsNil)
		p.until("the service starts here", func() bool { return p.events() == events+" stop start" })
		request()
		c.Check(command.Wait(), ErrorMatches, "exit status 1")
		c.Check(output.String(), Contains, what+" changed meanwhile")
	}
	if p.outerSince(15) {
		failsFor("identities", func() {
			added := map[string]*client.Identity{
				"charm": {Access: client.AccessAdmin, Local: &client.LocalIdentity{UserID: new(uint32(170))}},
			}
			c.Assert(p.outer.EditIdentities(p.ctx, client.IdentityActionAdd, added), IsNil)
		})
	}
	failsFor("services", func() { must(p.outer.Start(p.ctx, "spare"))(c) })
	failsFor("services", func() { must(p.outer.Stop(p.ctx, "web"))(c) })
	p.takeover()
	c.Check(p.service("web").Current, Equals, client.ServiceInactive)
	c.Check(p.service("spare").Current, Equals, client.ServiceActive)
	c.Check(p.outer.service("spare").Current, Equals, client.ServiceInactive)
}

func (s *takeoverSuite) TestLeavesOurOwnDaemonAlone(c *C) {
	d := s.run(c, "")
	c.Check(d.cli("takeover"), Matches, "Nothing to do: .*\n")
	c.Check(must(d.Plan(d.ctx))(c), Equals, "{}\n")
	_, err := os.Stat(d.socket + ".d")
	c.Check(err, ErrorMatches, ".*no such file.*")
}

func (s *takeoverSuite) TestWhatCanBeKnownIsRefusedBeforeThePlanChanges(c *C) {
	p := s.running(c)
	isRefused := func(reason string) {
		before := must(p.Plan(p.ctx))(c)
		output, code := p.tryTakeover()
		c.Check(code, Equals, 1)
		c.Check(output, Matches, "error: cannot take over: "+reason+".*\n")
		c.Check(must(p.Plan(p.ctx))(c), Equals, before)
		c.Check(p.events(), Equals, "start")
	}
	obstacle := p.write("pebble.socket.d/layers", "")
	isRefused("cannot start the new daemon: .*layers")
	c.Assert(os.Remove(obstacle), IsNil)

	p.add("charm", "services: {web: {override: merge, command: /no/such/program}}")
	isRefused(`service "web" would not start again: .*/no/such/program`)

	if os.Getenv("PEER") != "" {
		p.add("charm", "checks: {bad: {override: replace, period: 1h, exec: {command: 'echo ${ports.none}'}}}")
		isRefused(`cannot start the new daemon: .*ports.none`)
	}
}

func (s *takeoverSuite) TestAPlusInAVersionDoesNotPassForOurs(c *C) {
	d := s.newDaemon(c, "")
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/v1/system-info" {
			fmt.Fprint(w, `{"type": "sync", "status-code": 200, "result": {"version": "v1.32.1+git3.gabcdef0"}}`)
			return
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"type": "error", "status-code": 404, "result": {"message": "not found"}}`)
	}))
	upstream.Listener.Close()
	upstream.Listener = must(net.Listen("unix", d.socket))(c)
	upstream.Start()
	defer upstream.Close()
	_, stderr, code := d.tryCLI("takeover")
	c.Check(code, Equals, 1)
	c.Check(stderr, Matches, "error: cannot take over: not found\n")
}

func (s *takeoverSuite) TestWarnsOnceOfEachInheritedValueThatALayerChanges(c *C) {
	const base = "services: {web: {override: replace, command: sleep 600, environment: {MODE: plain, OTHER: x}}}"
	p := s.newPod(c, "").boot()
	p.add("base", base)
	p.add("tls", "services: {web: {override: merge, environment: {MODE: secret}}}")
	p.takeover().add("more", "services: {web: {override: merge, environment: {MODE: secret, NEW: x}}}")
	p.add("base", base)
	p.add("last", "services: {web: {override: merge, environment: {MODE: other}}}")
	warnings := must(p.Notices(p.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}))(c)
	c.Assert(warnings, HasLen, 1)
	c.Check(warnings[0].Key, Matches, `layer "base" has changed .* \(services.web.environment.MODE\); .*`)
}

func (s *takeoverSuite) TestAFailureGivesEverythingBack(c *C) {
	p := s.running(c)
	before := p.bootID()
	p.add("charm", "services: {web: {override: merge, summary: old}}")
	p.write("refuse", "")
	output, code := p.tryTakeover()
	c.Check(code, Equals, 1)
	c.Check(output, Matches, `(?s)error: cannot take over: service "web" does not run under the new daemon: .*`)
	c.Check(p.bootID(), Equals, before)
	c.Check(p.events(), Equals, "start stop start")
	c.Check(p.service("web").Current, Equals, client.ServiceActive)
	c.Check(p.service("web").Startup, Equals, client.StartupEnabled)
	c.Check(p.check("up").Status, Equals, client.CheckUp)
	c.Check(p.service("takeover-daemon").Current, Equals, client.ServiceInactive)
	c.Check(p.service("takeover-daemon").Startup, Equals, client.StartupDisabled)
	c.Check(p.check("takeover-daemon").Level, Equals, client.CheckLevel(""))
	c.Check((&agent{d: p.outer}).fired(), Equals, "")
	p.add("charm", "services: {web: {override: merge, summary: new}}")
	c.Check(must(p.Plan(p.ctx))(c), Contains, "summary: new", Commentf("our layer must hide none of the charm's"))

	p.takeover()
	c.Check(must(p.Plan(p.ctx))(c), Not(Contains), "takeover")
	c.Check(p.outer.check("takeover-daemon").Status, Equals, client.CheckUp)
	c.Check(p.events(), Equals, "start stop start stop start")
}

func (s *takeoverSuite) TestSeveralAtOnceAndOneKilled(c *C) {
	p := s.running(c)
	killed := p.command(takeoverArgs()...)
	c.Assert(killed.Start(), IsNil)
	p.until("our daemon starts", func() bool {
		found := must(p.Services(p.ctx, "takeover-daemon"))(c)
		return len(found) > 0 && found[0].Current == client.ServiceActive
	})
	results := make(chan string)
	for range 3 {
		go func() {
			output, err := p.command(takeoverArgs()...).CombinedOutput()
			results <- fmt.Sprint(err, " ", string(output))
		}()
	}
	c.Assert(killed.Process.Kill(), IsNil)
	_ = killed.Wait()
	for range 3 {
		c.Check(<-results, Matches, "<nil> (Took over|Nothing to do): .*\n")
	}
	c.Check(p.events(), Equals, "start stop start")
}

func (s *takeoverSuite) TestTheContainerEndsWithOurDaemonAndComesBack(c *C) {
	p := s.newPod(c, "services: {web: {override: replace, command: sleep 600}}")
	quit := func(code int) func() {
		return func() {
			p.add("charm", fmt.Sprintf(`
				services:
				  job:
				    override: replace
				    command: sh -c 'until [ -e $WORK/quit ]; do sleep 0.02; done; rm $WORK/quit; exit %d'
				    ready: {delay: 1ms}
				    on-success: shutdown
				    on-failure: shutdown`, code))
			p.do(p.Start(p.ctx, "job"))
			p.write("quit", "")
		}
	}
	for _, t := range []struct {
		how  string
		end  func()
		code int
	}{
		{"a crash", func() { p.signalOurs("SIGKILL") }, 10},
		{"a clean exit", quit(0), 0},
		{"the outer daemon's death", func() { p.stopWith(syscall.SIGKILL) }, -1},
		{"a failure", quit(7), 10},
	} {
		p.boot().takeover()
		p.do(p.Start(p.ctx, "web"))
		c.Check(p.passes("alive"), Equals, true, Commentf("before %s", t.how))
		c.Check((&agent{d: p.outer}).fired()+(&agent{d: p.daemon}).fired(), Equals, "", Commentf("before %s", t.how))
		t.end()
		c.Check(p.exitCode(), Equals, t.code, Commentf("%s", t.how))
	}
}

func (s *takeoverSuite) TestTheOuterDaemonNeedNotBePID1(c *C) {
	p := s.newPod(c, workload)
	p.nested = true
	p.boot().takeover().replan()
	p.untilLogged("Z [web] hello\n")
	c.Check(p.log(), Not(Contains), "[takeover-daemon]")
	p.stopWith(syscall.SIGKILL)
	p.until("our daemon ends too", func() bool {
		p.Close()
		_, err := p.SystemInfo(p.ctx)
		return err != nil
	})
}

func (s *takeoverSuite) TestJujusNonRootUsers(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	if !s.newPod(c, "").boot().outerSince(15) {
		c.Skip("the outer daemon has no identities")
	}
	p := s.newPod(c, workload)
	p.uid = 584792
	p.boot("--identities", p.write("identities.yaml", "identities: {charm: {access: admin, local: {user-id: 170}}}"))
	private := strings.Fields(p.cliAs(170, "notify", "example.com/private"))[2]
	c.Check(p.cliAs(170, takeoverArgs()...), Matches, "error: cannot take over: the daemon runs as uid 584792.*\n")
	takeOver := append([]string{"exec", "--", pebbleBinary}, takeoverArgs()...)
	c.Assert(p.cliAs(170, takeOver...), Matches, "Took over: .*\n")
	c.Check(p.cliAs(170, "start", "web"), Equals, "")
	c.Check(p.cliAs(171, "stop", "web"), Contains, "denied")
	c.Check(p.cliAs(170, "notice", private), Contains, "example.com/private")
	c.Check(p.cliAs(171, "notice", private), Contains, "another user's")
	p.untilLogged("Z [web] hello\n")
	c.Check(p.log(), Not(Contains), "[takeover-daemon]")

	c.Assert(p.EditIdentities(p.ctx, client.IdentityActionRemove, map[string]*client.Identity{"charm": nil}), IsNil)
	p.until("it is removed there too", func() bool { return len(must(p.outer.Identities(p.ctx))(c)) == 0 })

	c.Check(p.stop(), Equals, 0)
	c.Assert(os.RemoveAll(p.socket+".d"), IsNil)
	c.Check(p.boot().cli(takeoverArgs()...), Matches, "Took over: .*\n", Commentf("root may do it for that user"))
}

func (s *takeoverSuite) TestKeepsAPassword(c *C) {
	p := s.newPod(c, "").boot()
	if os.Getenv("PEER") == "" || !p.outerSince(19) {
		c.Skip("it needs a PEER that has passwords")
	}
	c.Assert(p.EditIdentities(p.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"bob": {Access: client.AccessMetrics, Basic: &client.BasicIdentity{Password: sesameHash}},
	}), IsNil)
	p.takeover()
	bob := must(client.New(client.Config{Socket: p.socket, Username: "bob", Password: "sesame"}))(c)
	defer bob.Close()
	_, err := bob.Services(p.ctx)
	c.Check(err, ErrorMatches, "access denied", Commentf("a password that matched nobody would leave our uid's rights"))
}

func (s *takeoverSuite) TestOuterIDsAreStillAnswered(c *C) {
	p := s.newPod(c, "").boot()
	process := p.command("exec", "--", "sh", "-c", "echo > began; until test -e go; do sleep 0.05; done; exit 4")
	c.Assert(process.Start(), IsNil)
	p.until("the exec begins", func() bool { return p.read("began") != "" })
	theirs := must(p.Changes(p.ctx, client.ChangeFilter{}))(c)[0]
	notice := must(p.Notify(p.ctx, "example.com/old", nil, 0))(c)
	p.takeover()

	c.Check(must(p.Change(p.ctx, theirs.ID))(c).Summary, Equals, theirs.Summary)
	c.Check(must(p.Notice(p.ctx, notice))(c).Key, Equals, "example.com/old")
	p.write("go", "")
	c.Check(process.Wait(), ErrorMatches, "exit status 4")
	// This exec is requested of the outer daemon, but its websockets are new connections, which reach our
	// daemon.
	var output strings.Builder
	streams := client.Streams{Stdin: strings.NewReader("hi"), Stdout: &output}
	echo := must(p.outer.Exec(p.ctx, client.ExecRequest{Command: []string{"cat"}}, streams))(c)
	c.Check(must(echo.Wait(p.ctx))(c), Equals, 0)
	c.Check(output.String(), Equals, "hi")
	_, err := p.Change(p.ctx, "999")
	c.Check(err, ErrorMatches, "cannot find change .*")

	c.Check(must(p.Changes(p.ctx, client.ChangeFilter{Select: client.ChangesAll}))(c), HasLen, 0)
	c.Check(must(p.Notices(p.ctx, client.NoticeFilter{AllUsers: true}))(c), HasLen, 0)
	c.Check(must(strconv.Atoi(must(p.Notify(p.ctx, "example.com/new", nil, 0))(c)))(c), Equals, 1_000_000_001)
}
