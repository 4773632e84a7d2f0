package tests

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// pod is a workload container as Juju runs it, for tests of "pebble takeover". In a takeover, the daemon
// that Juju started (the outer daemon) runs our daemon as a service, and ours takes over the socket's
// path.
//
// The embedded daemon's process is the outer daemon: the binary that $PEER names, or else our own. The
// embedded client reconnects after each takeover, so it then reaches the new daemon.
type pod struct {
	*daemon
	f *fixture
	// address is the outer daemon's HTTP address, which Kubernetes probes.
	address string
	uid     int
	// nested is true if the outer daemon gets no PID namespace, and so is not PID 1.
	nested bool
	// outer keeps its connection to the outer daemon through a takeover, as Juju's poll for notices does.
	outer *daemon
}

func (f *fixture) newPod(c *C, layer string) *pod {
	p := &pod{daemon: f.newDaemon(c, ""), f: f, address: fmt.Sprint("127.0.0.1:", freePort(c)), uid: os.Getuid()}
	p.nested = exec.Command("unshare", "-pf", "--mount-proc", "true").Run() != nil
	c.Assert(os.RemoveAll(p.dir), IsNil)
	p.write("image/layers/001-base.yaml", p.expand(cmp.Or(layer, "{}")))
	p.socket = p.path("pebble.socket")
	p.env = append(p.env, "PEBBLE_SOCKET="+p.socket, "PEBBLE_COPY_ONCE="+p.path("image"))
	p.Client = p.dial().Client
	return p
}

// dial returns a copy of the daemon with a new client, which reaches whichever daemon has the socket's
// path.
func (p *pod) dial() *daemon {
	d := *p.daemon
	d.Client = must(client.New(client.Config{Socket: p.socket}))(p.c)
	p.f.cleanup(d.Close)
	return &d
}

// boot starts the container. Its log is daemon.log.
func (p *pod) boot(args ...string) *pod {
	p.write("daemon.log", p.log())
	// A container runtime also gives the log to the container's user.
	p.c.Assert(os.Chown(p.path("daemon.log"), p.uid, -1), IsNil)
	p.prepare = func(cmd *exec.Cmd) {
		cmd.Args[0] = cmp.Or(os.Getenv("PEER"), pebbleBinary)
		cmd.Stdout = cmd.Stderr
		script := `exec "$@"`
		if p.uid != os.Getuid() {
			script = fmt.Sprintf(`exec setpriv --reuid %d --regid %[1]d --clear-groups "$@"`, p.uid)
		}
		if !p.nested {
			script = "mount -t proc proc /proc && " + script
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
		}
		cmd.Path = "/bin/sh"
		cmd.Args = append([]string{"sh", "-c", script, "sh"}, cmd.Args...)
	}
	p.start(append([]string{"--create-dirs", "--hold", "--http", p.address, "--verbose"}, args...)...)
	p.outer = p.dial()
	must(p.outer.SystemInfo(p.ctx))(p.c)
	return p
}

// outerSince reports whether the outer daemon is release 1.minor, or later.
func (p *pod) outerSince(minor int) bool {
	var own int
	must(fmt.Sscanf(must(p.outer.SystemInfo(p.ctx))(p.c).Version, "v1.%d", &own))(p.c)
	return own >= minor
}

// takeoverArgs returns the arguments of a takeover. Without $PEER the outer daemon is our own, which is
// taken over only with --force.
func takeoverArgs() []string {
	if os.Getenv("PEER") == "" {
		return []string{"takeover", "--force"}
	}
	return []string{"takeover"}
}

// tryTakeover runs "pebble takeover" through the exec API, as a charm does.
func (p *pod) tryTakeover() (output string, code int) {
	stdout, stderr, code := p.tryCLI(append([]string{"exec", "--", pebbleBinary}, takeoverArgs()...)...)
	p.Close()
	return stdout + stderr, code
}

func (p *pod) takeover() *pod {
	output, code := p.tryTakeover()
	p.c.Assert(code, Equals, 0, Commentf("%s\n%s", output, p.logTail()))
	p.c.Assert(output, Matches, "Took over: .*\n")
	return p
}

// bootID returns the boot id of the daemon that a new connection reaches.
func (p *pod) bootID() string { return must(p.dial().SystemInfo(p.ctx))(p.c).BootID }

// passes reports whether Kubernetes' probe of a health level would pass.
func (p *pod) passes(level string) bool {
	reply := must(http.Get("http://" + p.address + "/v1/health?level=" + level))(p.c)
	reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

// signalOurs signals our daemon, through the outer one.
func (p *pod) signalOurs(signal string) {
	p.c.Assert(p.outer.Signal(p.ctx, signal, "takeover-daemon"), IsNil)
}

// events returns the lines that services have written to $WORK/events, joined by spaces.
func (p *pod) events() string { return strings.Join(p.lines("events"), " ") }

// cliAs runs a command as another user, and returns all its output, whether or not it fails.
func (p *pod) cliAs(uid uint32, args ...string) string {
	cmd := p.command(args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	output, _ := cmd.CombinedOutput()
	return string(output)
}
