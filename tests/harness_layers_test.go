package tests

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	. "gopkg.in/check.v1"
)

// The layers and services that several suites run.

// napper is a layer with one service, which is ready at once and restarts at once.
const napper = `
	services:
	  nap:
	    override: replace
	    command: sh -c 'echo $$ >$WORK/nap.pid; exec sleep 3600'
	    startup: enabled
	    ready: {delay: 10ms}
	    backoff-delay: 10ms
	    backoff-limit: 50ms`

const atOnce = "ready: {delay: 10ms}"

// scripted makes a daemon whose one service, "app", runs a shell script.
func (f *fixture) scripted(c *C, script string, settings ...string) *daemon {
	d := f.newDaemon(c, `
		services:
		  app:
		    override: replace
		    command: sh $WORK/app.sh
		    startup: enabled
		    backoff-delay: 10ms
		    backoff-limit: 50ms
		    `+strings.Join(settings, "\n    "))
	d.write("app.sh", d.expand(script))
	return d
}

// idler is a layer entry for an enabled service that is ready at once. keys are
// more of its keys, in flow style.
func idler(name, keys string) string {
	return fmt.Sprintf("\n  %s: {override: replace, startup: enabled, command: sleep 600, ready: {delay: 1ms}, %s}", name, keys)
}

// recorder is like idler, but each of its processes appends a shell word to $WORK/NAME.seen.
func recorder(name, word, keys string) string {
	command := fmt.Sprintf(`"sh -c 'echo %s >>$WORK/%s.seen; exec sleep 600'"`, word, name)
	return strings.Replace(idler(name, keys), "sleep 600", command, 1)
}

// untilSeen waits until a recorder's latest process has seen the last of all.
func (d *daemon) untilSeen(name string, all ...string) {
	d.until(name+" has seen "+all[len(all)-1], func() bool { return strings.HasSuffix(d.read(name+".seen"), all[len(all)-1]+"\n") })
	d.c.Assert(d.lines(name+".seen"), DeepEquals, all)
}

// lingering takes until $WORK/go exists to stop. It kills its child, which misses
// a signal that comes between its fork and its exec.
const lingering = `
		    override: replace
		    command: sh -c 'trap "until [ -e go ]; do sleep 0.05; done; kill -9 \$!; exit" TERM; sleep 600 & echo $$ > pid; wait'
		    kill-delay: 1h
		    ready: {delay: 0s}
		    startup: enabled`

// migration is a layer with a job that records each run, and fails while
// $WORK/broken exists.
func migration(keys string) string {
	return "services:" + idler("app", "requires: [job]") + `
	  job: {override: replace, type: oneshot, command: "sh -c 'echo x$V >>$WORK/job.seen; ! cat $WORK/broken'", ` + keys + "}"
}

// switchable has a check that fails while $WORK/broken exists. It is probed on
// request, as a short period would also be a timeout that a busy machine misses.
const switchable = `
	services:
	  web:
	    override: replace
	    command: sleep 600
	    startup: enabled
	    ready: {delay: 10ms}
	    backoff-delay: 1ms
	    backoff-limit: 1ms
	    on-check-failure: {up: restart}
	checks:
	  up: {override: replace, level: alive, period: 1h, timeout: 30s, threshold: 2, exec: {command: test ! -e $WORK/broken}}`

func webhookLayer(listens, probed int) string {
	return fmt.Sprintf(`
		services:
		  admission-webhook:
		    override: replace
		    command: $WEBHOOK %d
		    startup: enabled
		    backoff-delay: 10ms
		    on-check-failure: {webhook-up: restart}
		checks:
		  webhook-up:
		    override: replace
		    period: 250ms
		    threshold: %d
		    tcp: {port: %d}`, listens, webhookThreshold, probed)
}

// sesameHash is the output of: openssl passwd -6 -salt salt sesame
const sesameHash = "$6$salt$14r3nF05sTyFT6Az9BZiefcxxdriB1dtvMNuQlud3vnILbBU4O2UmqOCZ7Uvskulee0.2lRLq3wyq7GYJOdU80"

// repeated formats each number below count, and joins the results.
func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func serviceName(i int) string { return fmt.Sprintf("s%d", i) }

// lockers has services that note in $WORK/doubles when they meet a second copy.
// The leader of one leaves a worker behind, and the other ignores SIGTERM.
const lockers = `
	services:
	  forking:
	    override: replace
	    command: sh $WORK/service.sh forking
	    startup: enabled
	    ready: {delay: 10ms}
	  stubborn:
	    override: replace
	    command: sh $WORK/service.sh stubborn
	    environment: {MANNER: stubborn}
	    startup: enabled
	    ready: {delay: 10ms}
	    kill-delay: 50ms`

// modelScript holds a lock for as long as any process of its group lives, so a
// second copy beside even a worker of the first leaves a line in "doubles".
const modelScript = `
[ "$MANNER" = stubborn ] && trap '' TERM
exec 9>"$WORK/lock.$1"
flock -n -E 77 9
[ $? = 77 ] && echo "$1" >>"$WORK/doubles"
[ "$MANNER" = plain ] || sleep 3600 &
[ "$MANNER" = serving ] && exec $WEBHOOK "$2" 2>>"$WORK/webhook.log"
exec sleep 3600
`

// lockHolders names the services of lockers that still have a process.
func (d *daemon) lockHolders() []string {
	return slices.DeleteFunc([]string{"forking", "stubborn"}, func(name string) bool { return !d.isLocked(name) })
}

// shortWords formats that many different words, each as short as can be.
func shortWords(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, strconv.FormatInt(int64(i), 36))
	}
	return text.String()
}
