package tests

import (
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// followingSuite tests what happens when a service's main process exits with code 0 and leaves an
// orphan. The daemon "follows" some orphans, which means that it takes the orphan for the service's new
// main process.
type followingSuite struct{ fixture }

var _ = suite(&followingSuite{})

// orphanScript is a script that starts the kind of orphan that its argument names, and exits with code 0 once
// $WORK/go exists. Any later run with the same argument, whether a restart or the "copy" orphan, only
// sleeps.
const orphanScript = `
name=$1
[ -e $name.pid ] && while :; do sleep 1; done
: >$name.pid
case $name in
helper | ignored) tail -F /dev/null & ;;
script) echo 'while :; do sleep 1; done' >other.sh; sh other.sh & ;;
worker) while :; do sleep 1; done & ;;
copy) sh leaver.sh $name & ;;
daemon) setsid sleep 600 & ;;
esac
echo $! >$name.pid
until [ -e go ]; do sleep 0.05; done
if [ $name = late ]; then
    sleep 600 &
    echo $! >$name.pid
fi
`

func (s *followingSuite) TestOnlyALaunchersDaemonOrANewCopyIsFollowed(c *C) {
	followed := map[string]bool{
		"helper": false, "script": false, "worker": false, "ignored": false, "copy": true, "daemon": true, "late": true,
	}
	layer := "services:"
	for name := range followed {
		action := map[bool]string{true: "ignore", false: "restart"}[name == "ignored"]
		layer += fmt.Sprintf("\n  %s: {override: replace, startup: enabled, command: sh leaver.sh %[1]s, "+
			"stop-mode: tree, backoff-delay: 10ms, health: ready, on-success: %s}", name, action)
	}
	d := s.newDaemon(c, layer)
	d.write("leaver.sh", orphanScript)
	d.start().settle()
	// The daemon follows any orphan that is younger than ten seconds, so the early orphans must first grow
	// older.
	for name := range followed {
		if name == "late" {
			continue
		}
		started := must(must(must(procfs.NewProc(d.pidIn(name + ".pid")))(c).Stat())(c).StartTime())(c)
		d.until("the orphan is too old to pass for a daemon", func() bool {
			return time.Since(time.Unix(int64(started), 0)) > 13*time.Second
		})
	}
	d.write("go", "")

	for name, isFollowed := range followed {
		c.Log(name)
		switch {
		case isFollowed:
			d.until("its orphan is followed", func() bool {
				return fmt.Sprint(d.service(name).PID) == strings.TrimSpace(d.read(name+".pid"))
			})
			c.Check(d.restarts(name), Equals, 0)
		case name == "ignored":
			d.untilNoted(name, "exit 0")
			c.Check(must(d.Healthy(d.ctx, client.CheckFilter{}))(c), Equals, false)
		default:
			d.until("it is restarted", func() bool { return d.restarts(name) == 1 })
			c.Check(d.pidIn(name+".pid"), Not(Runs))
		}
	}
}
