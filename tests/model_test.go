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

type modelSuite struct{ fixture }

var _ = suite(&modelSuite{})

const (
	modelServices = 5
	modelClients  = 4
	modelSteps    = 40 // for each client in each round
)

// model is a daemon under random requests.
type model struct {
	*daemon
	probeURL string
	broken   [modelServices]atomic.Bool // whether each check fails
	requests atomic.Int64
	// ports has one more than there are services, so that a service can take another's old port.
	ports [modelServices + 1]int

	mu      sync.Mutex
	changes []modelChange // of this round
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
	m.ctx = context.Background() // a soak outlasts the harness's limit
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
	m.write("service.sh", m.expand(modelScript))
	m.start()

	rounds := uint64(0)
	for began := time.Now(); time.Since(began) < soak && !c.Failed(); rounds++ {
		c.Assert(m.storm(seed, rounds), IsNil, Commentf("round %d:\n%s", rounds, m.logTail()))
		m.calm()
		m.settle()
		m.judgeChanges()
		m.mendAndReplan()
		m.checkThatThePlanRuns()
		c.Assert(m.read("doubles"), Equals, "", Commentf("round %d:\n%s", rounds, m.logTail()))
	}
	c.Check(m.stop(), Equals, 0)
	for i := range modelServices {
		c.Check(m.isLocked(serviceName(i)), Equals, false, Commentf("%s still runs", serviceName(i)))
	}
	measured("model: seed %d, %d rounds, %d requests, %d starts", seed, rounds, m.requests.Load(), strings.Count(m.log(), `" starting: `))
}

// The stop of "db" waits for that of "web", so the replan finds it still running.
func (s *modelSuite) TestReplanOverrulesAnEarlierStopThatWaits(c *C) {
	d := s.newDaemon(c, `
		services:
		  db: {override: replace, command: sleep 3600, ready: {delay: 10ms}}
		  web: {override: replace, command: sh $WORK/web.sh, startup: enabled, requires: [db], kill-delay: 1h, ready: {delay: 10ms}}`)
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

// storm runs one round of every client at once.
func (m *model) storm(seed, round uint64) error {
	_ = os.Remove(m.path("calm")) // the first round has none
	var clients sync.WaitGroup
	errs := make([]error, modelClients)
	for i := range uint64(modelClients) {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(seed, round*modelClients+i))
			for step := 0; step < modelSteps && errs[i] == nil; step++ {
				time.Sleep(time.Duration(random.IntN(2)*random.IntN(100)) * time.Millisecond) // bursts and lulls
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
	name, change := serviceName(i), ""
	switch roll := random.IntN(100); {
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
	if aborts := random.IntN(10) == 0; change != "" {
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
	manner, ready := pick("plain", "forking", "stubborn", "serving", "mute"), "{delay: 30ms}"
	switch manner {
	case "serving":
		ready = "{port: p, timeout: 1m}"
	case "mute": // it is not ready until the calm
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

// observe reads what an operator would, in the middle of a storm.
func (m *model) observe() error {
	ctx, cancel := context.WithTimeout(m.ctx, patience)
	defer cancel()
	_, servicesErr := m.Services(ctx)
	_, statusErr := m.Status(ctx)
	checks, err := m.Checks(ctx, client.CheckFilter{})
	for _, check := range checks {
		if check.Failures > check.Threshold {
			err = fmt.Errorf("check %s has %d failures, past its threshold of %d", check.Name, check.Failures, check.Threshold)
		}
	}
	return errors.Join(servicesErr, statusErr, err)
}

// calm ends every fault, and waits until the daemon has heard of each.
func (m *model) calm() {
	m.write("calm", "")
	for i := range m.broken {
		m.broken[i].Store(false)
	}
	for _, check := range must(m.Checks(m.ctx, client.CheckFilter{}))(m.c) {
		m.until(check.Name+" passes", func() bool { return must(m.RefreshCheck(m.ctx, check.Name))(m.c).Error == "" })
	}
	m.until("each kill is noticed", func() bool {
		return !slices.ContainsFunc(must(m.Services(m.ctx))(m.c), func(s client.ServiceInfo) bool { return s.PID != 0 && isDoomed(s.PID) })
	})
}

// excuses are the ways in which a storm may make a task fail.
var excuses = regexp.MustCompile(`a later request stopped it|stopped (by check "c\d" )?before it was ready|exited quickly|not ready after|` +
	`not ready in time|it is held, as|no longer in the plan|aborted`)

// judgeChanges holds each change of the round to its tasks, and each failure to a cause that the storm gave.
func (m *model) judgeChanges() {
	for _, began := range m.changes {
		change := must(m.Change(m.ctx, began.id))(m.c)
		where, failed := Commentf("%+v", change), false
		for _, task := range change.Tasks {
			if task.Status == client.ChangeError {
				failed = true
				m.c.Check(task.Log[len(task.Log)-1], Matches, `(?s).*(`+excuses.String()+`).*`, where)
			}
		}
		held := slices.ContainsFunc(change.Tasks, func(task client.Task) bool { return task.Status == client.ChangeHold })
		m.c.Check(change.Status == client.ChangeError, Equals, failed, where)
		m.c.Check(failed && change.Kind == client.KindStop, Equals, false, where)
		m.c.Check(held && !failed && !began.aborted, Equals, false, Commentf("work was left undone in silence: %+v", change))
	}
	m.changes = nil
}

// mendAndReplan expects success: no fault is left, and no other request is under way.
func (m *model) mendAndReplan() {
	for _, layer := range must(m.Layers(m.ctx))(m.c) {
		if name := layer.Label; layer.Source == client.LayerFromAPI {
			m.add(name, "services: {"+name+": {override: merge, ready: {timeout: 1m}}}") // a busy machine may need it
		}
	}
	m.replan()
	m.until("only disabled services that were killed are amiss", func() bool {
		return !slices.ContainsFunc(must(m.Status(m.ctx))(m.c).Reasons, func(reason client.StatusReason) bool {
			return reason.Status != client.StateFailed || m.service(reason.Name).Startup == client.StartupEnabled
		})
	})
}

// isDoomed reports whether a process is gone, or has been sent SIGKILL.
func isDoomed(pid int) bool {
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
			return !info.Stale && m.isLocked(name) &&
				slices.Contains(environ, "VERSION="+want.Environment["VERSION"]) && slices.Contains(environ, "MANNER="+want.Environment["MANNER"])
		})
	}
}
