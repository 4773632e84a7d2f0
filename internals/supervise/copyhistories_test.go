package supervise

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file has the histories of copies. They are histories of deploys (deploys_test.go) in which the servers have
// "replicas", and often the keys for workers. Their moves also scale, stop and start the servers, and make single
// copies crash, fall sick, leak or hang. invariants_copies_test.go has what they are held to.

const (
	maxFakeCopies = 4
	fakeWatchdog  = 3 * time.Second
)

func (w *world) bootCopies() {
	w.hasCopies = true
	w.probesEachCopy = !oneIn(w.random, 4)
	w.bootDeployWith(func(s *plan.Service) {
		s.Replicas = randomReplicas(w.random)
		s.Command += " ${replica}"
		if oneIn(w.random, 3) {
			s.Update.OnFailure = plan.Retry
			s.Update.MaxErrors = ""
		}
		if oneIn(w.random, 2) {
			s.MemoryLimit = "1MiB"
			s.Watchdog = new(fakeWatchdog)
		}
		if oneIn(w.random, 4) {
			s.MaxLifetime = new(20 * time.Second)
		}
	})
}

func randomReplicas(random *rand.Rand) plan.ReplicaCount {
	return plan.ReplicaCount(strconv.Itoa(1 + random.IntN(maxFakeCopies)))
}

// copiesMove does one random thing to a history of copies, and lets some time pass.
func (w *world) copiesMove(random *rand.Rand) {
	if oneIn(random, 2) {
		w.deployMove(random)
		return
	}
	name := pick(random, deployServers...)
	s := w.service(name)
	w.moves++
	w.lastMove = w.now
	live := slices.DeleteFunc(slices.Clone(s.processes), func(p *fakeProcess) bool { return !p.isLive() })
	switch roll := random.IntN(100); {
	case roll < 35:
		w.seen["the number of copies changes during a roll"] = w.core.services[name].roll.isUnderWay ||
			w.seen["the number of copies changes during a roll"]
		w.editService(name, func(s *plan.Service) { s.Replicas = randomReplicas(random) })
		if !oneIn(random, 5) {
			w.request(client.ServiceActionReplan)
		}
	case roll < 60:
		w.request(pick(random, singleActions...), name)
	case roll < 68:
		w.abortAnyChange(random)
	case roll < 73:
		replica := random.IntN(maxFakeCopies)
		w.tracef("> copy %d of %s is broken", replica, name)
		s.brokenCopies[replica] = true
	case len(live) > 0:
		w.afflict(pick(random, live...), random)
	}
	w.pass(pick(random, pausesAfterMove...))
}

// afflict gives one process a fault of its own.
func (w *world) afflict(p *fakeProcess, random *rand.Rand) {
	fault := pick(random, "crashes", "falls sick", "leaks", "hangs")
	w.tracef("> process %d of %s %s", p.id, p.service.name, fault)
	switch fault {
	case "crashes":
		w.exit(p, process.Exit{Code: 1})
	case "falls sick":
		p.hasFallenSick = w.probesEachCopy
	case "leaks":
		p.leaks = true
	case "hangs":
		p.isHung = true
	}
}

// watchMemory samples a process for as long as the core asks. Only one that leaks is over its limit.
func (w *world) watchMemory(p *fakeProcess, limit int64) {
	wasWatched := p.memoryLimit > 0
	p.memoryLimit = limit
	var sample func()
	sample = func() {
		if p.memoryLimit == 0 || p.gone {
			return
		}
		if p.leaks {
			w.step(MemorySeen{p.id, 2 * p.memoryLimit})
		}
		w.after(time.Second, sample)
	}
	if !wasWatched {
		w.after(time.Second, sample)
	}
}

// feedWatchdog has a process send WATCHDOG=1 in good time, until it hangs or ends.
func (w *world) feedWatchdog(p *fakeProcess) {
	w.after(fakeWatchdog*2/3, func() {
		if !p.gone && !p.isHung {
			w.step(WatchdogFed{p.id})
			w.feedWatchdog(p)
		}
	})
}

// finishCopies is the calm of a history of copies. It first lets the daemon recover by itself. It then deploys a
// release that works, which must reach every copy whatever has gone before.
func (w *world) finishCopies() {
	w.tracef("> calm")
	w.faulty = false
	w.outageUntil = time.Time{}
	w.settleCopies()
	w.checkCopiesAtRest()

	w.tracef("> a good release")
	for _, name := range deployServers {
		w.write(name, "good")
		w.versions++
		w.checkEntries[name] = w.deployProbe("good")
		w.editService(name, func(s *plan.Service) {
			s.Environment = map[string]string{"V": name + strconv.Itoa(w.versions), "API": "good", "CHECK": "good"}
			s.MaxLifetime = nil
		})
	}
	w.editService("b", func(s *plan.Service) { s.Environment = nil })
	// The application may fail beside the database's old revision, and without "rollback" its roll then stops.
	for range 3 {
		w.request(client.ServiceActionReplan)
		w.settleCopies()
	}
	w.checkAllCopiesRunThePlan()
}

// settleCopies lets time pass until a round that is longer than any backoff or trial has seen no spawn.
func (w *world) settleCopies() {
	for range 5 {
		w.moves++
		w.lastMove = w.now
		w.pass(12 * time.Second)
		isQuiet := func(name string) bool { return w.service(name).spawnedAt.Before(w.lastMove) }
		if isQuiet("a") && isQuiet("c") && len(w.tasks) == 0 {
			return
		}
	}
}
