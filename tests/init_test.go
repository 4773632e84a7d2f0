package tests

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// initSuite tests the daemon as the first process of a container.
type initSuite struct{ fixture }

var _ = suite(&initSuite{})

func (s *initSuite) TestRunsRedisAndReapsOrphans(c *C) {
	needPrograms(c, "redis-server")
	port := freePort(c)
	d := s.newDaemon(c, fmt.Sprintf(`
		services:
		  redis:
		    override: replace
		    command: redis-server --bind 127.0.0.1 --port %d
		    ready: {port: %[1]d}
		    startup: enabled
		  orphans:
		    override: replace
		    command: "sh -c 'echo $PPID > parent; for i in 1 2 3; do (sleep 0.1 &); done'"
		    type: oneshot
		    startup: enabled`, port))
	d.asPID1().start().settle()
	c.Check(d.read("parent"), Equals, "1\n")
	d.until("the orphans are reaped", func() bool { return strings.Join(d.children(), " ") == "redis-server" })

	conn := must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)))(c)
	defer conn.Close()
	must(fmt.Fprint(conn, "SET saved on-the-way-out\r\n"))(c)
	c.Check(must(bufio.NewReader(conn).ReadString('\n'))(c), Equals, "+OK\r\n")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.read("dump.rdb"), Contains, "on-the-way-out", Commentf("redis saves only if it is stopped gracefully"))
}

func (s *initSuite) TestEachShutdownSignalStopsServicesAndThenOrphans(c *C) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP} {
		d := s.newDaemon(c, "services: {web: {override: replace, command: sh web.sh, startup: enabled}}")
		d.write("orphan.sh", "trap 'echo orphan >> ended; exit' TERM; sleep 600 & echo $$ > orphan; wait")
		// The test signals once the orphan has written its pid, so web.sh forks its own child before the orphan.
		d.write("web.sh", "trap 'echo web >> ended; exit' TERM; sleep 600 & (setsid sh orphan.sh &); wait")
		orphan := d.start().pidIn("orphan")
		c.Check(d.stopWith(sig), Equals, 0)
		c.Check(d.lines("ended"), DeepEquals, []string{"web", "orphan"}, Commentf("%s", sig))
		c.Check(orphan, Not(Runs))
		_, err := os.Stat(d.socket)
		c.Check(err, testutil.ErrorIs, os.ErrNotExist)
	}
}

func (s *initSuite) TestServicesInheritNoIgnoredSignal(c *C) {
	d := s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    command: grep SigIgn /proc/self/status
		    type: oneshot
		    startup: enabled`)
	d.prepare = func(cmd *exec.Cmd) {
		const script = `trap '' HUP INT QUIT PIPE USR1 TSTP TTOU; exec "$@"`
		cmd.Path = "/bin/sh"
		cmd.Args = append([]string{"sh", "-c", script, "sh"}, cmd.Args...)
	}
	// The pattern allows for signals 32 and 33. They belong to the C library, and make(1) leaves them ignored.
	c.Check(d.start().settle().cli("logs"), Matches, `.*SigIgn:\s+0{7}[01][08]0{7}\n`)
}

func (s *initSuite) TestRunsAsAnotherUser(c *C) {
	needRoot(c)
	d := s.run(c, `
		services:
		  id:
		    override: replace
		    command: "sh -c 'echo $(id -u) $(id -G)'"
		    user-id: 54321
		    group-id: 54322
		    type: oneshot
		    startup: enabled
		  lost: {override: replace, command: "true", working-dir: /no/such/dir}`)
	c.Check(d.cli("logs"), Contains, "[id] 54321 54322\n")
	c.Check(d.try(d.Start(d.ctx, "lost")).Err, Contains, `working-dir "/no/such/dir" does not exist`)
}
