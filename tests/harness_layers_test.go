package tests

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	. "gopkg.in/check.v1"
)

// This file holds the layers and services that several suites run.

// napper is a layer with one service, "nap", which is ready at once and restarts at once.
const napper = `
	services:
	  nap:
	    override: replace
	    command: sh -c 'echo $$ >$WORK/nap.pid; exec sleep 3600'
	    startup: enabled
	    ready: {delay: 10ms}
	    backoff-delay: 10ms
	    backoff-limit: 50ms`

// atOnce is a key that makes a service ready after 10 ms, in place of the default second.
const atOnce = "ready: {delay: 10ms}"

// scripted makes a daemon whose one service, "app", runs a shell script. Each setting is another key of that service.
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

// idler returns a line to append to "services:". It defines an enabled service that only sleeps, and is
// ready at once. The argument keys adds more keys, separated by commas as in YAML's flow style.
func idler(name, keys string) string {
	const entry = "\n  %s: {override: replace, startup: enabled, command: sleep 600, ready: {delay: 1ms}, %s}"
	return fmt.Sprintf(entry, name, keys)
}

// recorder is like idler, but each process of the service first has the shell expand word, and appends
// the result to $WORK/NAME.seen. The file thus shows what config each process saw.
func recorder(name, word, keys string) string {
	command := fmt.Sprintf(`"sh -c 'echo %s >>$WORK/%s.seen; exec sleep 600'"`, word, name)
	return strings.Replace(idler(name, keys), "sleep 600", command, 1)
}

// untilSeen waits until $WORK/NAME.seen, which a recorder writes, has as many lines as are given, and
// ends with the last of them. It then checks that the file holds exactly those lines.
func (d *daemon) untilSeen(name string, all ...string) {
	d.until(name+" has seen "+all[len(all)-1], func() bool {
		seen := d.read(name + ".seen")
		return strings.Count(seen, "\n") >= len(all) && strings.HasSuffix(seen, all[len(all)-1]+"\n")
	})
	d.c.Assert(d.lines(name+".seen"), DeepEquals, all)
}

// slowToStop holds the keys of a service that does not finish stopping until $WORK/go exists. It writes
// $WORK/pid once it is safe to stop. The script kills its own child, because the child would miss a stop
// signal that came between its fork and its exec.
const slowToStop = `
		    override: replace
		    command: sh -c 'trap "until [ -e go ]; do sleep 0.05; done; kill -9 \$!; exit" TERM;
		      sleep 600 & echo $$ > pid; wait'
		    kill-delay: 1h
		    ready: {delay: 0s}
		    startup: enabled`

// migration returns a layer in which "app" requires "job". The job has the given keys, records each run
// in $WORK/job.seen, and fails while $WORK/broken exists.
func migration(keys string) string {
	return "services:" + idler("app", "requires: [job]") + `
	  job: {override: replace, type: oneshot,
	        command: "sh -c 'echo x$V >>$WORK/job.seen; ! cat $WORK/broken'", ` + keys + "}"
}

// switchable is a layer whose check, "up", fails while $WORK/broken exists. Tests probe the check on
// request, because a short period would also mean a short timeout, which a busy machine could miss.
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
	  up:
	    override: replace
	    level: alive
	    period: 1h
	    timeout: 30s
	    threshold: 2
	    exec: {command: test ! -e $WORK/broken}`

// webhookLayer returns a layer in which the example server listens on one port, and its check probes
// another, or the same.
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

// lockers is a layer with two services that run lockScript, which the test must write to
// $WORK/service.sh. Both fork a worker that can outlive the main process, and "stubborn" also ignores
// SIGTERM.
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

// lockScript detects two copies of a service that run at once. It takes a lock that lasts as long as any
// of its processes, workers included. If the lock is already taken, it appends the service's name to
// $WORK/doubles. $MANNER chooses whether it ignores SIGTERM, forks a worker, or serves a port.
const lockScript = `
[ "$MANNER" = stubborn ] && trap '' TERM
exec 9>"$WORK/lock.$1"
flock -n -E 77 9
[ $? = 77 ] && echo "$1" >>"$WORK/doubles"
[ "$MANNER" = plain ] || sleep 3600 &
[ "$MANNER" = serving ] && exec $COOPERATIVE "$2" 2>>"$WORK/server.log"
exec sleep 3600
`

// lockHolders names the services of lockers that still have a process.
func (d *daemon) lockHolders() []string {
	return slices.DeleteFunc([]string{"forking", "stubborn"}, func(name string) bool { return !d.isLocked(name) })
}

// shortWords formats count different words, each as short as possible, and joins the results.
func shortWords(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, strconv.FormatInt(int64(i), 36))
	}
	return text.String()
}
