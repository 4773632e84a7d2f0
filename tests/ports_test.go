package tests

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// portsSuite tests declared ports, references to them, and the daemon's reports of the ports that are
// really open.
type portsSuite struct{ fixture }

var _ = suite(&portsSuite{})

// Under the name "listener", the test binary is a service that holds a socket
// for each NETWORK,ADDRESS in its arguments.
func init() {
	if filepath.Base(os.Args[0]) != "listener" {
		return
	}
	for _, arg := range os.Args[1:] {
		var socket io.Closer
		var err error
		network, address, _ := strings.Cut(arg, ",")
		if network == "udp" {
			socket, err = net.ListenPacket(network, address)
		} else {
			socket, err = net.Listen(network, address)
		}
		if err != nil {
			log.Fatal(err)
		}
		defer socket.Close()
	}
	time.Sleep(time.Hour)
}

// listenerBinary returns the path of a copy of the test binary, named "listener". A link would not do,
// as other users may not enter the directory of the original.
var listenerBinary = sync.OnceValue(func() string {
	path := filepath.Join(filepath.Dir(pebbleBinary), "listener")
	self, _ := os.Executable()
	if output, err := exec.Command("install", "-m", "755", self, path).CombinedOutput(); err != nil {
		panic(string(output))
	}
	return path
})

// listener returns a command that opens the sockets, each given as NETWORK,ADDRESS, and then sleeps.
func listener(sockets ...string) string { return listenerBinary() + " " + strings.Join(sockets, " ") }

// portList returns "SERVICE NAME PORT/PROTOCOL STATE" for each port.
func (d *daemon) portList() (list []string) {
	for _, p := range must(d.Ports(d.ctx))(d.c) {
		list = append(list, fmt.Sprintf("%s %s %d/%s %s", p.Service, p.Name, p.Port, p.Protocol, p.State))
	}
	return list
}

// checkAgreesWithSS compares the open ports that the daemon reports with those that ss(8) shows for each
// service's main process.
func (d *daemon) checkAgreesWithSS() {
	needPrograms(d.c, "ss")
	var ours, theirs []string
	table := string(must(exec.Command("ss", "-Hltunp").Output())(d.c))
	for _, service := range must(d.Services(d.ctx))(d.c) {
		row := regexp.MustCompile(fmt.Sprintf(`(?m)^(tcp|udp) +\S+ +\d+ +\d+ +\S+:(\d+) .*pid=%d,`, service.PID))
		for _, match := range row.FindAllStringSubmatch(table, -1) {
			theirs = append(theirs, service.Name+" "+match[2]+"/"+match[1])
		}
	}
	for _, p := range must(d.Ports(d.ctx))(d.c) {
		if p.State != client.PortClosed {
			ours = append(ours, fmt.Sprintf("%s %d/%s", p.Service, p.Port, p.Protocol))
		}
	}
	d.c.Check(ours, Not(HasLen), 0)
	d.c.Check(slices.Sorted(slices.Values(ours)), DeepEquals, slices.Sorted(slices.Values(theirs)))
}

func (s *portsSuite) TestOneLayerMovesEverything(c *C) {
	old, moved := freePort(c), freePort(c)
	proxy := recorder("proxy", "$BACKEND", `environment: {BACKEND: "${ports.https}"}`)
	d := s.run(c, "services:"+proxy+idler("bystander", "")+fmt.Sprintf(`
	  webhook:
	    override: replace
	    startup: enabled
	    command: $WEBHOOK ${ports.https}
	    ports: {https: %d}
	    ready: {port: https}
	    on-check-failure: {up: restart, page: restart}
	checks:
	  up: {override: replace, tcp: {port: "${ports.https}"}}
	  page: {override: replace, http: {url: "http://localhost:${ports.webhook.https}/healthz"}}`, old))
	d.untilSeen("proxy", fmt.Sprint(old))
	d.add("move", fmt.Sprintf("services: {webhook: {override: merge, ports: {https: %d}}}", moved))
	c.Check(d.portList(), DeepEquals, []string{
		fmt.Sprintf("webhook  %d/tcp undeclared", old),
		fmt.Sprintf("webhook https %d/tcp closed", moved),
	})
	c.Check(d.service("webhook").Changed, DeepEquals, []string{"check.page", "check.up", "command", "ports.https"})

	d.replan()
	d.untilSeen("proxy", fmt.Sprint(old), fmt.Sprint(moved))
	c.Check(d.portList(), DeepEquals, []string{fmt.Sprintf("webhook https %d/tcp listening", moved)})
	d.cli("check", "up", "--refresh")
	d.cli("check", "page", "--refresh")
	_, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", old))
	c.Check(err, ErrorMatches, ".*connection refused")
	c.Check(d.restarts("bystander"), Equals, 0)
	c.Check(d.cli("plan"), Contains, "${ports.https}")
	d.checkAgreesWithSS()
}

func (s *portsSuite) TestTwoServicesSwapPorts(c *C) {
	layer := func(a, b int) string {
		const keys = `
			    override: replace
			    startup: enabled
			    command: $WEBHOOK ${ports.http}
			    ready: {port: http}
			    ports: {http: %d}`
		return fmt.Sprintf("services:\n  a:"+keys+"\n  b:"+keys, a, b)
	}
	first, second := freePort(c), freePort(c)
	d := s.run(c, layer(first, second))
	d.add("swap", layer(second, first))
	d.replan()
	c.Check(d.portList(), DeepEquals,
		[]string{fmt.Sprintf("a http %d/tcp listening", second), fmt.Sprintf("b http %d/tcp listening", first)})
}

func (s *portsSuite) TestFamiliesAndProtocols(c *C) {
	if probe, err := net.Listen("tcp", "[::1]:0"); err != nil {
		c.Skip("there is no IPv6 loopback")
	} else {
		probe.Close()
	}
	six, dns, extra, shut := freePort(c), freePort(c), freePort(c), freePort(c)
	command := listener(fmt.Sprint("udp,[::1]:", extra), "udp,127.0.0.1:${ports.dns}", "tcp,[::1]:${ports.six}")
	d := s.run(c, fmt.Sprintf(`services:
	  net:
	    override: replace
	    startup: enabled
	    command: %s
	    ports: {six: "[::1]:%d", dns: %d/udp, shut: %d, other: %[3]d/tcp}
	    ready: {port: six}`, command, six, dns, shut))
	c.Check(d.portList(), DeepEquals, []string{
		fmt.Sprintf("net six %d/tcp listening", six),
		fmt.Sprintf("net other %d/tcp closed", dns),
		fmt.Sprintf("net dns %d/udp listening", dns),
		fmt.Sprintf("net  %d/udp undeclared", extra),
		fmt.Sprintf("net shut %d/tcp closed", shut),
	})
	c.Check(d.cli("ports"), Matches, fmt.Sprintf(`(?s)Service .*\nnet +- +udp +%d +::1 +undeclared\n.*`, extra))
	d.checkAgreesWithSS()
}

func (s *portsSuite) TestAnotherProcessPortIsNotTheServices(c *C) {
	stranger := must(net.Listen("tcp", "127.0.0.1:0"))(c)
	defer stranger.Close()
	port := stranger.Addr().(*net.TCPAddr).Port
	d := s.run(c, "services:"+idler("web", fmt.Sprintf("ports: {http: %d}", port)))
	c.Check(d.portList(), DeepEquals, []string{fmt.Sprintf("web http %d/tcp closed", port)})
}

func (s *portsSuite) TestOtherUsersWithoutPtrace(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	own, extra, shut, foreign, wrong := freePort(c), freePort(c), freePort(c), freePort(c), freePort(c)
	stranger := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", foreign)))(c)
	defer stranger.Close()
	d := s.newDaemon(c, fmt.Sprintf(`services:
	  web:
	    override: replace
	    startup: enabled
	    command: %s
	    user-id: 54321
	    group-id: 54321
	    ports: {own: %d, shut: %d, foreign: %d}
	    ready: {port: own}
	    on-check-failure: {up: restart}
	checks: {up: {override: replace, period: 100ms, threshold: 10000, tcp: {port: %d}}}`,
		listener(fmt.Sprint("tcp,127.0.0.1:", extra), "tcp,127.0.0.1:${ports.own}"), own, shut, foreign, wrong))
	d.beneath("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace").start().settle()
	c.Check(d.portList(), DeepEquals, []string{
		fmt.Sprintf("web own %d/tcp listening", own),
		fmt.Sprintf("web  %d/tcp undeclared", extra),
		fmt.Sprintf("web shut %d/tcp closed", shut),
		fmt.Sprintf("web foreign %d/tcp unknown", foreign),
	})
	d.untilDiagnosed("up", fmt.Sprintf(`service "web" listens on %d and %d, not %d`, own, extra, wrong))
}

func (s *portsSuite) TestAMoveToAStrangersPortStopsNothingEvenWithoutPtrace(c *C) {
	needRoot(c)
	needPrograms(c, "setpriv")
	own, foreign := freePort(c), freePort(c)
	stranger := must(net.Listen("tcp", fmt.Sprint(":", foreign)))(c)
	defer stranger.Close()
	const layer = `services:
	  web:
	    override: replace
	    startup: enabled
	    command: sleep 600
	    user-id: 54321
	    group-id: 54321
	    ports: {web: %d}
	    listen: [web]`
	d := s.newDaemon(c, fmt.Sprintf(layer, own))
	d.beneath("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace").start().settle()
	pid := d.service("web").PID
	d.add("move", fmt.Sprintf(layer, foreign))
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "address already in use")
	c.Check(d.service("web").PID, Equals, pid)
}

// untilDiagnosed waits until a check's refused connection is explained by the given finding.
func (d *daemon) untilDiagnosed(check, finding string) {
	d.until("the check says "+finding, func() bool {
		return strings.HasSuffix(d.check(check).LastError, "connection refused; "+finding)
	})
}

func (s *portsSuite) TestDiagnosisNeedsNoPortsSection(c *C) {
	right, wrong := freePort(c), freePort(c)
	d := s.run(c, "services:"+idler("deaf", "on-check-failure: {deaf: ignore}")+fmt.Sprintf(`
	  web:
	    override: replace
	    startup: enabled
	    command: sh -c '$WEBHOOK %d; exit'
	    ready: {port: %[1]d}
	    on-check-failure: {tcp: ignore, http: ignore, host: ignore}
	checks:
	  tcp: {override: replace, period: 100ms, tcp: {port: %d}}
	  http: {override: replace, period: 100ms, http: {url: "http://127.0.0.1:%[2]d/"}}
	  host: {override: replace, period: 100ms, tcp: {host: 127.0.0.2, port: %[1]d}}
	  deaf: {override: replace, period: 100ms, tcp: {port: %[2]d}}`, right, wrong))
	d.untilDiagnosed("tcp", fmt.Sprintf(`service "web" listens on %d, not %d`, right, wrong))
	d.untilDiagnosed("http", fmt.Sprintf(`service "web" listens on %d, not %d`, right, wrong))
	d.untilDiagnosed("host", fmt.Sprintf(`service "web" listens on 127.0.0.1:%d, not 127.0.0.2:%[1]d`, right))
	d.untilDiagnosed("deaf", `service "deaf" has no TCP port open`)
}

func (s *portsSuite) TestTheOutageOfADependencyIsNotBlamedOnAWrongPort(c *C) {
	web, db := freePort(c), freePort(c)
	d := s.run(c, fmt.Sprintf(`
	services:
	  db: {override: replace, startup: enabled, command: sh -c 'exec $WEBHOOK %d', ready: {port: %[1]d}}
	  web:
	    override: replace
	    startup: enabled
	    command: sh -c 'exec $WEBHOOK %d'
	    after: [db]
	    ready: {port: %[2]d}
	    on-check-failure: {db-up: ignore}
	checks:
	  db-up: {override: replace, period: 100ms, tcp: {port: %[1]d}}`, db, web))
	d.cli("start", "web")
	passes := *d.check("db-up").Successes
	d.until("the check passes beside web", func() bool { return *d.check("db-up").Successes > passes+1 })
	d.cli("stop", "db")
	d.until("the check is down", func() bool { return d.check("db-up").Status == client.CheckDown })
	c.Check(d.check("db-up").LastError, Matches, ".*connection refused")
}

func (s *portsSuite) TestBadPortsAreRefusedWithTheLayer(c *C) {
	d := s.run(c, "services:"+
		idler("web", `ports: {http: 80, media: 100-200/udp}, environment: {P: "${ports.http}"}`)+
		idler("admin", "ports: {http: 81}"))
	plan := d.cli("plan")
	for keys, culprit := range map[string]string{
		"ports: {mine: 80}":                  `overlaps port "http" of service "web"`,
		"ports: {mine: 150/udp}":             `overlaps port "media" of service "web"`,
		"ports: {ping: 8/icmp}":              "icmp has no ports",
		"ports: {mine: 5/sctp}":              "tcp or udp",
		"ports: {mine: 0}":                   "from 1 to 65535",
		"ports: {mine: 65536}":               "from 1 to 65535",
		"ports: {mine: 20-10}":               "reversed",
		`environment: {P: "${ports.nope}"}`:  "must send a YAML string",
		`environment: {P: "${ports.http}"}`:  "${ports.SERVICE.http}",
		`environment: {P: "${ports.no.pe}"}`: "no service declares",
	} {
		err := d.tryAdd("bad", "services:"+idler("new", keys))
		c.Check(err, Contains, culprit)
		c.Check(err, Contains, `service "new"`)
	}
	const probesARange = `checks: {up: {override: replace, http: {url: "http://localhost:${ports.media}/"}}}`
	c.Check(d.tryAdd("bad", probesARange), Contains, "a range cannot")
	c.Check(d.cli("plan"), Equals, plan)

	d.add("less", "services: {admin: {override: merge, ports: {http: null}}}")
	c.Check(d.portList(), DeepEquals, []string{"web http 80/tcp closed", "web media 100/udp closed"})
	c.Check(d.cli("ports"), Contains, "100-200")
}

func (s *portsSuite) TestANewServiceWaitsForTheRemovedOneThatHasItsPort(c *C) {
	port := freePort(c)
	d := s.newDaemon(c, fmt.Sprintf(`
		services:
		  old:
		    override: replace
		    startup: enabled
		    command: sh old.sh
		    kill-delay: 1h
		    ready: {port: %d}`, port))
	server := listener(fmt.Sprint("tcp,127.0.0.1:", port))
	d.write("old.sh", `trap '' TERM; setsid `+server+` & until [ -e go ]; do sleep 0.05; done; kill -9 $!; wait`)
	d.start().settle()
	d.add("rename", fmt.Sprintf(`
		services:
		  old: {override: remove}
		  new:
		    override: replace
		    startup: enabled
		    command: $WEBHOOK %d`, port))
	replan := must(d.Replan(d.ctx))(c)
	d.untilNoted("new", `waits for "old" to stop`)
	c.Check(d.statusText(), Contains, "old  has left the plan, and is stopping")
	d.write("go", "")
	d.do(replan, nil)
}
