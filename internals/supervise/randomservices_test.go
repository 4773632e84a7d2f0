package supervise

import (
	"math/rand/v2"
	"time"

	"github.com/pebble/pebble/internals/plan"
)

// This file makes random entries for the plan. A choice that is listed twice in a call to pick is twice as likely.

// shortestReadyDelay is the least time in which a random service can become ready merely by staying up.
const shortestReadyDelay = 100 * time.Millisecond

// serviceNames has every service that a history can use. Each name must be one letter, as recordTask relies on
// that.
var serviceNames = []string{"a", "b", "c", "d"}

var faultyManners = []string{
	"crashes", "hangs", "fades", "quits", "missing", "stubborn", "forks", "launches", "writes", "unkillable",
	"refused", "stalls", "unsignallable", "sick", "collides", "errs",
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func oneIn(random *rand.Rand, n int) bool { return random.IntN(n) == 0 }

// randomManner picks how a config's processes behave until the calm. fakeprocesses_test.go explains each manner.
func randomManner(random *rand.Rand) string {
	if oneIn(random, 2) {
		return "plain"
	}
	return pick(random, faultyManners...)
}

// randomService returns an entry for a server or a job. Its variable V is a version, which moves change in order to
// make a new revision.
func randomService(random *rand.Rand, name string) *plan.Service {
	s := &plan.Service{
		Override:     plan.Replace,
		Command:      plan.Text(pick(random, "serve "+name, "serve "+name, "serve")),
		Startup:      pick(random, plan.Enabled, plan.Enabled, plan.Disabled),
		Environment:  map[string]string{"MANNER": randomManner(random), "V": "0"},
		OnFailure:    pick(random, plan.Restart, plan.Restart, plan.Ignore),
		KillDelay:    new(time.Second),
		BackoffDelay: new(pick(random, 0, 300*time.Millisecond, 300*time.Millisecond, time.Second)),
		BackoffLimit: new(4 * time.Second),
		AutoReplan:   new(oneIn(random, 4)),
	}
	// A draw of 0 stands for a backoff that begins very short. It grows fast, so that a crash loop takes few steps.
	if *s.BackoffDelay == 0 {
		s.BackoffDelay = new(time.Millisecond)
		s.BackoffFactor = new(20.0)
	}
	addRandomOrder(random, s, name)
	addRandomFiles(random, s, name)
	s.Preflight = pick[plan.Text](random, "", "", "check")
	s.StopCommand = pick[plan.Text](random, "", "", "", "halt")
	s.StopSignal = pick(random, "", "", "", "", "", plan.NoSignal)
	if oneIn(random, 5) {
		s.RestartLimit = &plan.Restarts{
			Count:  new(2),
			Within: new(20 * time.Second),
			Then:   pick(random, plan.Fail, plan.Fail, plan.Fail, plan.Exit),
		}
	}
	if oneIn(random, 40) {
		s.OnFailure = plan.Exit
	}
	if oneIn(random, 4) {
		s.Type = plan.Oneshot
		s.Every = pick[plan.Interval](random, "", "", "2s")
		s.JobTimeout = pick(random, nil, new(4*time.Second))
		s.Creates = pick(random, "", "", "/made/"+name)
		return s
	}
	addRandomServerKeys(random, s)
	return s
}

// addRandomOrder has a service require or come after some of the others. Most links lead to an earlier name,
// because a plan with a cycle of "after" is refused.
func addRandomOrder(random *rand.Rand, s *plan.Service, name string) {
	for _, other := range serviceNames {
		linksBack := other < name && oneIn(random, 2)
		linksForward := other > name && oneIn(random, 16)
		if linksBack || linksForward {
			list := pick(random, &s.Requires, &s.Requires, &s.After)
			*list = append(*list, other)
		}
	}
}

// addRandomFiles has a service use its input file in any of three ways, or in none.
func addRandomFiles(random *rand.Rand, s *plan.Service, name string) {
	if oneIn(random, 3) {
		s.Watch = []string{"/" + name}
		s.ReloadSignal = pick[plan.Signal](random, "", "SIGHUP")
		s.ReloadCommand = pick[plan.Text](random, "", "", "reload")
	}
	if oneIn(random, 8) {
		s.EnvFiles = []string{"/" + name}
	}
	if oneIn(random, 5) {
		s.Files = map[string]*plan.FileEntry{"/etc/" + name: {Source: "/" + name}}
		s.ReloadSignal = pick[plan.Signal](random, "", "SIGHUP")
	}
}

// addRandomServerKeys sets the keys that a history gives only to a service that is not a job.
func addRandomServerKeys(random *rand.Rand, s *plan.Service) {
	if oneIn(random, 4) {
		s.OnCheckFailure = map[string]plan.Action{"shared": plan.Restart}
	}
	s.OnSuccess = pick(random, plan.Restart, plan.Restart, plan.Ignore)
	byDelay := &plan.Ready{Delay: new(shortestReadyDelay)}
	byNotify := &plan.Ready{Notify: true, Timeout: new(2 * time.Second)}
	s.Ready = pick(random, nil, byDelay, byNotify)
	if oneIn(random, 2) {
		s.Update = &plan.Update{
			Order:     pick(random, plan.StopFirst, plan.JobsFirst, plan.StartFirst, plan.StartFirst),
			OnFailure: pick(random, plan.Retry, plan.Rollback),
			Monitor:   new(3 * time.Second),
		}
	}
	if oneIn(random, 2) {
		s.Ports = map[string]*plan.Port{"p": randomPort(random)}
		// Two processes can share a port only if the daemon holds its socket.
		overlaps := s.Update != nil && s.Update.Order == plan.StartFirst
		if oneIn(random, 2) || overlaps {
			s.Listen = []string{"p"}
		}
		if s.Listen != nil && oneIn(random, 2) {
			addRandomProxy(random, s)
		}
	}
}

func addRandomProxy(random *rand.Rand, s *plan.Service) {
	addProxy(s, pick(random, plan.ProxyHTTP, plan.ProxyHTTP, plan.ProxyTCP))
	s.DrainTimeout = pick(random, nil, new(time.Second), new(2*time.Second))
	if s.Ready == nil || s.Ready.Delay != nil {
		// The default timeout would outlast the rest of a history.
		s.Ready = &plan.Ready{Timeout: new(2 * time.Second)}
	}
	if s.Update != nil && s.Update.OnFailure == plan.Rollback && s.Proxy["p"].Mode == plan.ProxyHTTP {
		s.Update.MaxErrors = "10%"
	}
}

// randomPort picks from only five ports, so that services often want the same one.
func randomPort(random *rand.Rand) *plan.Port {
	n := 1 + random.IntN(5)
	return &plan.Port{First: n, Last: n, Protocol: plan.TCP}
}
