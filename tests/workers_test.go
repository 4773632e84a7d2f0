package tests

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// workersSuite runs the queue workers of examples/stack, with the real RQ and Redis.
type workersSuite struct{ fixture }

var _ = suite(&workersSuite{})

// queue is a daemon that has the example's layer of workers.
type queue struct {
	*daemon
	url string
}

// installWorkers adds the example's workers to a daemon that has not started. The edits are pairs of a text in the
// example's layer and its replacement.
func installWorkers(d *daemon, edits ...string) *queue {
	needPrograms(d.c, "rq", "redis-server", "redis-cli")
	text := func(path string) string { return string(must(os.ReadFile(path))(d.c)) }
	port := strconv.Itoa(freePort(d.c))
	edits = append(edits, "6380", port, "/tmp/pebble-stack", d.work)
	layer := text("../examples/stack/layers/002-workers.yaml")
	for edit := range slices.Chunk(edits, 2) {
		d.c.Assert(layer, Contains, edit[0])
	}
	d.write("pebble/layers/010-workers.yaml", strings.NewReplacer(edits...).Replace(layer))
	d.write("heartbeat.lua", text("../examples/stack/heartbeat.lua"))
	d.write("jobs.py", text("../examples/stack/jobs.py"))
	d.write("batches.py", text("testdata/workers/batches.py"))
	return &queue{d, "redis://127.0.0.1:" + port}
}

// enqueue adds a job. RQ reads an argument that begins with "%" as a Python literal.
func (q *queue) enqueue(function string, args ...string) {
	args = append([]string{"enqueue", "--url", q.url, function}, args...)
	output, err := exec.Command("rq", args...).CombinedOutput()
	q.c.Assert(err, IsNil, Commentf("%s", output))
}

// underLoad calls disturb while each of the idle copies has been given a job, and more jobs wait in the queue. It
// then checks that every job is done exactly once.
//
// No job ends by itself meanwhile, as RQ can lose a job if SIGTERM comes just as it takes that job from the queue.
func (q *queue) underLoad(batch string, idleCopies int, disturb func()) {
	const count = 12
	q.enqueue("batches.fill", batch, fmt.Sprint("%", count))
	q.untilBegun(batch, idleCopies)
	disturb()
	q.write(batch+".gate", "")
	q.until("the jobs of "+batch+" are done", func() bool { return len(q.lines(batch+".done")) >= count })
	want := strings.Fields(repeated(count, "%d "))
	q.c.Check(slices.Sorted(slices.Values(q.lines(batch+".done"))), DeepEquals, slices.Sorted(slices.Values(want)))
}

func (q *queue) untilBegun(batch string, count int) {
	q.until(fmt.Sprintf("%d jobs of %s have begun", count, batch), func() bool {
		return len(q.lines(batch+".begun")) >= count
	})
}

// occupy gives one of the copies a job that takes memory and never ends. It returns that copy's number, and the pid
// of the job.
func (q *queue) occupy(name string, copies []int, mebibytes int) (replica, job int) {
	q.enqueue("batches.occupy", name, fmt.Sprint("%", mebibytes))
	replica = slices.Index(copies, q.pidIn(name+".worker"))
	q.c.Assert(replica, Not(Equals), -1)
	return replica, q.pidIn(name + ".job")
}

func (s *workersSuite) TestOnlyTheExpectedCopiesAreTouched(c *C) {
	// The example's times are shortened. With no monitor, a trial is over once the status is ok.
	q := installWorkers(s.newDaemon(c, ""),
		"--worker-ttl 20 --job-monitoring-interval 5", "--worker-ttl 16 --job-monitoring-interval 1",
		"$MAINPID 20", "$MAINPID 4",
		"period: 5s", "period: 1s\n    threshold: 2",
		"kill-delay: 30s", "kill-delay: 3s",
		"on-failure: rollback", "on-failure: rollback\n      monitor: 0s")
	q.launch()
	c.Assert(q.cli("status", "--wait", "1m"), Equals, "ok\n")
	redis := q.service("redis").PID
	four := q.untilCopies("worker", 4)

	q.underLoad("up", 4, func() {
		c.Assert(q.merge("worker", "replicas: 6").Err, Equals, "")
		q.untilBegun("up", 6)
	})
	six := q.untilCopies("worker", 6)
	c.Check(six[:4], DeepEquals, four)

	q.underLoad("down", 6, func() {
		c.Assert(q.merge("worker", "replicas: 4").Err, Equals, "")
		q.untilGone(six[4:]...)
		c.Check(q.lines("down.done"), HasLen, 2, Commentf("each copy that stops finishes its job"))
	})
	q.checkReplaced("worker", four)

	q.underLoad("roll", 4, func() {
		before := len(q.history("worker"))
		c.Assert(q.merge("worker", "environment: {RELEASE: two}").Err, Equals, "")
		c.Check(copiesIn(q.history("worker")[before:]), DeepEquals, []int{0, 1, 2, 3}, Commentf("one at a time"))
		c.Check(q.lines("roll.done"), HasLen, 4, Commentf("each copy that stops finishes its job"))
	})
	four = q.checkReplaced("worker", four, 0, 1, 2, 3)
	q.untilStatus(client.StateOK)

	q.underLoad("bad", 4, func() {
		change := q.merge("worker", "environment: {RELEASE: three}, command: rq worker --no-such-option")
		c.Check(change.Err, Matches, `(?s).*rolled back.*No such option.*`)
		four = q.checkReplaced("worker", four, 0)
	})
	for _, pid := range four {
		c.Check(environmentOf(c, pid), Contains, "RELEASE=two")
	}
	q.cli("revert", "--replan")
	q.untilStatus(client.StateOK)
	q.checkReplaced("worker", four)

	leaking, job := q.occupy("leak", four, 300)
	q.underLoad("leak", 3, func() { four = q.checkReplaced("worker", four, leaking) })
	q.untilGone(job)
	c.Check(q.reasons("worker", leaking), Matches, `(?s).*it used 3\d\dMiB of its 256MiB \(memory-limit\).*`)

	// The copy is busy when it hangs. An idle one could still be handed a job of the batch, and would never run it.
	hung, job := q.occupy("hang", four, 1)
	c.Assert(syscall.Kill(four[hung], syscall.SIGSTOP), IsNil)
	q.underLoad("hang", 3, func() { q.checkReplaced("worker", four, hung) })
	q.untilGone(job)
	c.Check(q.reasons("worker", hung), Contains, "worker-up")

	q.untilStatus(client.StateOK)
	c.Check(q.service("redis").PID, Equals, redis)
}
