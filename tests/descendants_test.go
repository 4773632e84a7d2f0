package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// descendantsSuite tests servers that daemonise, and so leave the process group that they were started in.
type descendantsSuite struct{ fixture }

var _ = suite(&descendantsSuite{})

func redisLayer(port int, keys string) string {
	return fmt.Sprintf(`
		services:
		  server:
		    {override: replace, startup: enabled, backoff-delay: 10ms, ports: {main: %d}, %s,
		     command: "redis-server --bind 127.0.0.1 --port ${ports.main} --daemonize yes --pidfile $WORK/pid"}`,
		port, keys)
}

// checkFollowed checks that the daemon supervises the background process that the service "server"
// leaves, whose pid is in $WORK/pid. A crash of that process must restart the service, and a stop must
// end it.
func (d *daemon) checkFollowed() {
	first := d.start().settle().pidIn("pid")
	d.c.Check(d.service("server").Current, Equals, client.ServiceActive)
	d.c.Check(d.cli("ports"), Contains, "listening")
	d.write("pid", "")
	d.c.Assert(syscall.Kill(first, syscall.SIGKILL), IsNil)
	second := d.pidIn("pid")
	d.c.Check(d.log(), Contains, "SIGKILL")
	d.c.Check(d.restarts("server"), Equals, 1)
	d.do(d.Stop(d.ctx, "server"))
	d.c.Check(second, Not(Runs))
	d.c.Check(d.children(), HasLen, 0)
}

func (s *descendantsSuite) TestDaemonisedRedis(c *C) {
	needPrograms(c, "redis-server")
	s.newDaemon(c, redisLayer(freePort(c), "stop-mode: tree, ready: {port: main}")).checkFollowed()
}

// nginx's workers outlive a killed master and keep the port, so the daemon must end them before the
// restart.
func (s *descendantsSuite) TestDaemonisedNginx(c *C) {
	needPrograms(c, "nginx")
	for _, mode := range []string{"tree", "leader"} {
		port := freePort(c)
		d := s.newDaemon(c, fmt.Sprintf(`
			services:
			  server:
			    {override: replace, startup: enabled, backoff-delay: 10ms, ports: {main: %d}, stop-mode: %s,
			     command: nginx -p $WORK -e $WORK/errors -c $WORK/nginx.conf}`, port, mode))
		d.write("nginx.conf", fmt.Sprintf(`user root; pid pid; worker_processes 2; events {} http {
			access_log off; client_body_temp_path .; proxy_temp_path .;
			fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			server { listen 127.0.0.1:%d; } }`, port))
		d.checkFollowed()
		c.Check(d.read("errors"), Not(Contains), "Address already in use")
	}
}

func (s *descendantsSuite) TestAnEscapeeIsSeenByPortsAndEndedAfterACrash(c *C) {
	needPrograms(c, "redis-server")
	d := s.run(c, redisLayer(freePort(c), "type: oneshot"))
	escapee := d.pidIn("pid")
	d.until("its port is seen", func() bool { return must(d.Ports(d.ctx))(c)[0].State == client.PortListening })
	d.stopWith(syscall.SIGKILL)
	c.Check(escapee, Runs)
	d.start("--hold").untilLogged("that it left running")
	c.Check(escapee, Not(Runs))
}

func (s *descendantsSuite) TestAServerThatEscapesItsGroupIsWarnedOf(c *C) {
	d := s.run(c, `
		services:
		  launcher: {override: replace, startup: enabled, on-success: ignore, command: setsid -f sleep 600}
		  wrapper: {override: replace, startup: enabled, command: "sh -c 'setsid -f tail -f /dev/null; sleep 600'"}
		  job: {override: replace, startup: enabled, type: oneshot, command: setsid -f sleep 600}
		  nightly: {override: replace, startup: enabled, type: oneshot, every: 1s, command: setsid -f sleep 9}
		  tidy: {override: replace, startup: enabled, command: "sh -c 'sleep 600 & wait'"}`)
	d.do(d.Stop(d.ctx, "tidy"))
	d.do(d.Stop(d.ctx, "wrapper"))
	d.untilWarned(`"launcher" has left "sleep" running outside its process group`)
	d.untilWarned(`"wrapper" has left "tail" running outside its process group`)
	d.untilWarned(`"nightly" has left "sleep" running outside its process group`)
	c.Check(d.log(), Not(Contains), `"job" has left`)
	c.Check(d.log(), Not(Contains), `"tidy" has left`)
}

func (s *descendantsSuite) TestARollbackKillsTheDaemonThatABadConfigHasLeft(c *C) {
	needPrograms(c, "redis-server")
	port := freePort(c)
	d := s.run(c, fmt.Sprintf(`
		services:
		  server:
		    override: replace
		    startup: enabled
		    command: redis-server $WORK/redis.conf --bind 127.0.0.1 --port ${ports.main} --pidfile $WORK/pid
		    files: {$WORK/redis.conf: {content: daemonize no}}
		    ports: {main: %d}
		    ready: {delay: 1s}
		    update: {on-failure: rollback}`, port))
	d.add("bad", "services: {server: {override: merge, files: {$WORK/redis.conf: {content: daemonize yes}}}}")
	c.Check(d.try(d.Replan(d.ctx)).Err, Contains, "rolled back")
	d.untilLogged("had 1 process killed")
	d.until("the last good revision serves", func() bool {
		return strings.TrimSpace(d.read("pid")) == fmt.Sprint(d.service("server").PID)
	})
	c.Check(d.children(), HasLen, 1)
}

func (s *descendantsSuite) TestAHelperIsNotTakenForAServerThatIsSlowToLeaveTheGroup(c *C) {
	d := s.newDaemon(c, "services: {server: {override: replace, startup: enabled, stop-mode: tree, "+
		"command: sh $WORK/launch.sh}}")
	// The server leaves the group only once its launcher, whose pid is $$, has gone.
	d.write("launch.sh", d.expand(`
(while kill -0 $$ 2>/dev/null; do :; done; exec setsid sleep 600) &
echo $! >$WORK/pid
tail -f /dev/null &
`))
	d.start().untilLogged("which is now its main process")
	c.Check(d.service("server").PID, Equals, d.pidIn("pid"))
}

func (s *descendantsSuite) TestAServerWhoseLauncherStillWaitsGetsTheStopSignal(c *C) {
	needPrograms(c, "setsid")
	d := s.newDaemon(c, `
		services:
		  db: {override: replace, startup: enabled, stop-mode: leader, kill-delay: 1h,
		       command: "sh -c 'setsid sh server & wait'"}`)
	d.write("server", "trap 'echo clean >state; exit' TERM; echo running >state; while :; do sleep 0.05; done")
	d.start().settle()
	d.until("the server runs", func() bool { return slices.Equal(d.lines("state"), []string{"running"}) })
	d.do(d.Stop(d.ctx, "db"))
	c.Check(d.read("state"), Equals, "clean\n")
}
