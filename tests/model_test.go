package tests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"
	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
)

// modelSuite has several clients send random requests at once, in rounds. After each round it ends every
// fault and replans. Exactly what the plan says must then run, and no service may ever have run twice at
// once.
type modelSuite struct{ fixture }

var _ = suite(&modelSuite{})

const (
	modelServices = 5
	modelClients  = 4
	// modelSteps is the number of requests that each client sends in each round.
	modelSteps = 40
)

// model is a daemon under random requests.
type model struct {
	*daemon
	// probeURL is the server that the checks probe. It fails the check of service i while broken[i] is set.
	probeURL string
	broken   [modelServices]atomic.Bool
	requests atomic.Int64
	// ports has one more port than there are services, so that a service can take another's old port.
	ports [modelServices + 1]int

	// mu guards changes, which lists the changes that were begun in this round.
	mu      sync.Mutex
	changes []modelChange
}

// modelChange is a change that a client began.
type modelChange struct {
	id      string
	aborted bool
}

// The seed fixes what each client sends, but not how the clients interleave.
func (s *modelSuite) TestRandomRequestsKeepThePromises(c *C) {
	needPrograms(c, "flock")
	seed := newSeed(c)
	soak := must(time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "5s")))(c)

	m := &model{daemon: s.newDaemon(c, "")}
	// A soak test may run for longer than the harness's usual deadline.
	m.ctx = context.Background()
	probes := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i, _ := strconv.Atoi(r.URL.Path[1:]); m.broken[i].Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	s.cleanup(probes.Close)
	m.probeURL = probes.URL
	for i := range m.ports {
		m.ports[i] = freePort(c)
	}
	m.write("service.sh", m.expand(lockScript))
	m.start()

	rounds := uint64(0)
	for began := time.Now(); time.Since(began) < soak && !c.Failed(); rounds++ {
		c.Assert(m.runRound(seed, rounds), IsNil, Commentf("round %d:\n%s", rounds, m.logTail()))
		m.endFaults()
		m.settle()
		m.checkChanges()
		m.replanWithoutFaults()
		m.checkThatThePlanRuns()
		c.Assert(m.read("doubles"), Equals, "", Commentf("round %d:\n%s", rounds, m.logTail()))
	}
	c.Check(m.stop(), Equals, 0)
	for i := range modelServices {
		c.Check(m.isLocked(serviceName(i)), Equals, false, Commentf("%s still runs", serviceName(i)))
	}
	measured("model: seed %d, %d rounds, %d requests, %d starts",
		seed, rounds, m.requests.Load(), strings.Count(m.log(), `" starting: `))
}

// The stop of "db" waits for that of "web", so the replan finds it still running.
func (s *modelSuite) TestReplanOverrulesAnEarlierStopThatWaits(c *C) {
	d := s.newDaemon(c, `
		services:
		  db: {override: replace, command: sleep 3600, ready: {delay: 10ms}}
		  web:
		    override: replace
		    command: sh $WORK/web.sh
		    startup: enabled
		    requires: [db]
		    kill-delay: 1h
		    ready: {delay: 10ms}`)
	// The script announces its pid only after the fork, and kills its child itself. A child that missed
	// the stop signal, by coming later or by being between fork and exec, would outlast the test.
	d.write("web.sh", d.expand(`
		trap 'echo $$ >$WORK/stopping; until [ -e $WORK/go ]; do sleep 0.02; done; kill -9 $child; exit' TERM
		sleep 3600 & child=$!
		echo $$ >$WORK/pid; wait`))
	d.start().settle().pidIn("pid")
	stop := must(d.Stop(d.ctx, "db"))(c)
	d.pidIn("stopping")
	replan := must(d.Replan(d.ctx))(c)
	d.write("go", "")
	d.do(stop, nil)
	d.do(replan, nil)
	c.Check(d.service("db").Current, Equals, client.ServiceActive)
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
}

// runRound runs one round of every client at once.
func (m *model) runRound(seed, round uint64) error {
	// The file does not exist in the first round.
	_ = os.Remove(m.path("calm"))
	var clients sync.WaitGroup
	errs := make([]error, modelClients)
	for i := range uint64(modelClients) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, round*modelClients+i))
			for step := 0; step < modelSteps && errs[i] == nil; step++ {
				// Half of the steps do not pause at all, so requests come in bursts.
				time.Sleep(time.Duration(random.IntN(2)*random.IntN(100)) * time.Millisecond)
				errs[i] = errors.Join(m.step(random), m.observe())
			}
		})
	}
	clients.Wait()
	return errors.Join(errs...)
}

// step sends one request. The daemon may refuse it, but must answer.
func (m *model) step(random *rand.Rand) (err error) {
	ctx, cancel := context.WithTimeout(m.ctx, patience)
	defer cancel()
	m.requests.Add(1)
	i := random.IntN(modelServices)
	name := serviceName(i)
	var change string
	roll := random.IntN(100)
	switch {
	case roll < 25:
		err = m.tryAdd(name, m.randomLayer(random, i))
	case roll < 29:
		err = m.RemoveLayer(ctx, name)
	case roll < 49:
		change, err = m.Replan(ctx)
	case roll < 59:
		change, err = m.Start(ctx, name)
	case roll < 69:
		change, err = m.Stop(ctx, name)
	case roll < 76:
		change, err = m.Restart(ctx, name)
	case roll < 86:
		err = m.Signal(ctx, "SIGKILL", name)
	case roll < 90:
		err = os.WriteFile(m.path("config."+name), fmt.Append(nil, random.Int()), 0o644)
	default:
		m.broken[i].Store(random.IntN(3) > 0)
	}
	aborts := random.IntN(10) == 0
	if change != "" {
		if aborts {
			_, err = m.AbortChange(ctx, change)
		}
		m.mu.Lock()
		m.changes = append(m.changes, modelChange{change, aborts})
		m.mu.Unlock()
	}
	if _, refused := errors.AsType[*client.Error](err); refused {
		return nil
	}
	return err
}

func (m *model) randomLayer(random *rand.Rand, i int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	other := serviceName((i + 1 + random.IntN(modelServices-1)) % modelServices)
	manner := pick("plain", "forking", "stubborn", "serving", "mute")
	ready := "{delay: 30ms}"
	switch manner {
	case "serving":
		ready = "{port: p, timeout: 1m}"
	case "mute":
		// This service is not ready until endFaults writes $WORK/calm.
		ready = "{check: calm, timeout: 80ms}"
	}
	return fmt.Sprintf(`
		services:
		  s%[1]d:
		    override: replace
		    command: sh $WORK/service.sh s%[1]d ${ports.p}
		    ports: {p: %[10]d}
		    environment: {VERSION: "%[2]d", MANNER: %[3]s}
		    startup: %[4]s
		    on-failure: %[5]s
		    on-check-failure: {c%[1]d: restart}
		    ready: %[11]s
		    kill-delay: 40ms
		    backoff-delay: 20ms
		    backoff-limit: 100ms
		    %[6]s
		    %s
		checks:
		  calm: {override: replace, startup: disabled, exec: {command: test -e $WORK/calm}}
		  c%[1]d:
		    override: replace
		    period: 60ms
		    threshold: %[8]d
		    http: {url: %s/%[1]d}`,
		i, random.IntN(3), manner, pick("enabled", "enabled", "disabled"), pick("restart", "restart", "ignore"),
		pick("", "", "", "after: ["+other+"]", "before: ["+other+"]", "requires: ["+other+"]"),
		pick("", "", `preflight: "true"`, "auto-replan: true", "watch: [$WORK/config."+serviceName(i)+"]"),
		1+random.IntN(3), m.probeURL, m.ports[(i+random.IntN(2))%len(m.ports)], ready)
}

// observe reads the services, the status and the checks in the middle of a round, as an operator would.
func (m *model) observe() error {
	ctx, cancel := context.WithTimeout(m.ctx, patience)
	defer cancel()
	_, servicesErr := m.Services(ctx)
	_, statusErr := m.Status(ctx)
	checks, err := m.Checks(ctx, client.CheckFilter{})
	for _, check := range checks {
		if check.Failures > check.Threshold {
			err = fmt.Errorf("check %s has %d failures, past its threshold of %d",
				check.Name, check.Failures, check.Threshold)
		}
	}
	return errors.Join(servicesErr, statusErr, err)
}

// endFaults lets every check pass, and waits until the daemon has seen each check pass and each killed
// process exit.
func (m *model) endFaults() {
	m.write("calm", "")
	for i := range m.broken {
		m.broken[i].Store(false)
	}
	for _, check := range must(m.Checks(m.ctx, client.CheckFilter{}))(m.c) {
		m.until(check.Name+" passes", func() bool { return must(m.RefreshCheck(m.ctx, check.Name))(m.c).Error == "" })
	}
	m.until("each kill is noticed", func() bool {
		return !slices.ContainsFunc(must(m.Services(m.ctx))(m.c), func(s client.ServiceInfo) bool {
			return s.PID != 0 && isKilled(s.PID)
		})
	})
}

// expectedErrors matches the errors that the random requests can rightly cause in a task.
var expectedErrors = regexp.MustCompile(`a later request stopped it|stopped (by check "c\d" )?before it was ready|` +
	`exited quickly|not ready after|not ready in time|it is held, as|no longer in the plan|aborted`)

// checkChanges checks that the status of each change of the round agrees with its tasks, and that each
// failed task has an expected cause.
func (m *model) checkChanges() {
	for _, began := range m.changes {
		change := must(m.Change(m.ctx, began.id))(m.c)
		where := Commentf("%+v", change)
		failed := false
		for _, task := range change.Tasks {
			if task.Status == client.ChangeError {
				failed = true
				m.c.Check(task.Log[len(task.Log)-1], Matches, `(?s).*(`+expectedErrors.String()+`).*`, where)
			}
		}
		held := slices.ContainsFunc(change.Tasks, func(task client.Task) bool {
			return task.Status == client.ChangeHold
		})
		m.c.Check(change.Status == client.ChangeError, Equals, failed, where)
		m.c.Check(failed && change.Kind == client.KindStop, Equals, false, where)
		m.c.Check(held && !failed && !began.aborted, Equals, false,
			Commentf("work was left undone in silence: %+v", change))
	}
	m.changes = nil
}

// replanWithoutFaults replans, and expects success, as no fault is left and no other request is under way.
func (m *model) replanWithoutFaults() {
	for _, layer := range must(m.Layers(m.ctx))(m.c) {
		if layer.Source == client.LayerFromAPI {
			// A busy machine could miss the short timeouts of the random layers. Each label is a service's name.
			m.add(layer.Label, "services: {"+layer.Label+": {override: merge, ready: {timeout: 1m}}}")
		}
	}
	m.replan()
	m.until("only disabled services that were killed are amiss", func() bool {
		return !slices.ContainsFunc(must(m.Status(m.ctx))(m.c).Reasons, func(reason client.StatusReason) bool {
			return reason.Status != client.StateFailed || m.service(reason.Name).Startup == client.StartupEnabled
		})
	})
}

// isKilled reports whether a process is gone, or has been sent SIGKILL.
func isKilled(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	_, _ = fmt.Sscanf(rest, "%x", &pending)
	return pending&(1<<(syscall.SIGKILL-1)) != 0 || !isRunning(pid)
}

// checkThatThePlanRuns compares the plan with the processes, as the kernel has them.
func (m *model) checkThatThePlanRuns() {
	var plan struct {
		Services map[string]struct {
			Startup     client.Startup
			Environment map[string]string
		}
	}
	m.c.Assert(yaml.Unmarshal([]byte(must(m.Plan(m.ctx))(m.c)), &plan), IsNil)
	for i := range modelServices {
		name := serviceName(i)
		want, planned := plan.Services[name]
		if !planned {
			m.until(name+", which has left the plan, is gone", func() bool { return !m.isLocked(name) })
			continue
		}
		m.until(name+" runs as planned", func() bool {
			info := m.service(name)
			if info.Current != client.ServiceActive {
				return want.Startup != client.StartupEnabled
			}
			var environ []string
			if proc, err := procfs.NewProc(info.PID); err == nil {
				environ, _ = proc.Environ()
			}
			hasVersion := slices.Contains(environ, "VERSION="+want.Environment["VERSION"])
			hasManner := slices.Contains(environ, "MANNER="+want.Environment["MANNER"])
			return !info.Stale && m.isLocked(name) && hasVersion && hasManner
		})
	}
}
