package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file has the processes of the simulator's world. How a process behaves is called its manner, and comes from
// its environment. The variable MANNER gives a fault, which ceases at the calm. The variable DEFECT gives a flaw in
// the revision itself, which never ceases. Both take these values:
//
//	plain          The process becomes ready, and stops when asked to. A job exits with code 0.
//	missing        The program does not exist, so the preflight and the spawn fail.
//	refused        The preflight command and the reload command fail.
//	stalls         The spawn hangs on a path.
//	hangs          The process never says that it is ready. A job runs past its job-timeout.
//	endless        The process never says that it is ready. A job never finishes.
//	sick           The process becomes ready, but fails every probe.
//	crashes        The process exits with code 1 almost at once.
//	fades          The process exits with code 1 after two seconds.
//	quits          The process soon exits with code 0.
//	launches       The process soon exits with code 0, and leaves others of its group running.
//	forks          If the process exits without being asked to, it leaves others of its group running.
//	writes         The process rewrites its service's input file just after it starts.
//	stubborn       The process ignores every signal but SIGKILL.
//	unkillable     The process takes nine seconds to die, even after SIGKILL.
//	unsignallable  The kernel refuses to deliver the daemon's signals to the process.

// fakeProcess is a process that the core has asked for, with the group that it leads.
type fakeProcess struct {
	id      ProcessID
	service *fakeService
	// config is the revision that the process was spawned with. A reload does not change it.
	config *plan.Revision
	manner string
	// spawned is true from the fork onwards, and leader is true from the fork until the leader exits. gone is true
	// once the group is empty or the spawn has failed.
	spawned, leader, gone bool
	// ready is true once the process could serve. signalled is true once it has been told to stop in any way.
	ready, signalled    bool
	spawnedAt, killedAt time.Time
	exit                process.Exit
	// loaded is the text of the declared file that the process last read, and loadedAt is when it did so.
	loaded   string
	loadedAt time.Time
	// firstLoads maps the hash of each revision to the time at which the process first loaded it.
	firstLoads map[string]time.Time
	// isImmune is true if the process passes the check that came with its revision, so no check may end it.
	isImmune bool
	// stalled is true once the core has heard that the process's spawn hangs.
	stalled bool
	// refusedSignal is true once the core has heard that a signal to the process was refused.
	refusedSignal bool
	// lostSocketSeen is true if the core heard of the process's lost socket at a time when it had to act on that.
	lostSocketSeen bool
	// hasFallenSick, leaks and isHung are faults of this one process, which last until it ends.
	hasFallenSick, leaks, isHung bool
	// memoryLimit is the limit that the process is sampled for, or 0.
	memoryLimit int64
	// readyCheck is the process's own definition of the check that it is polled by, or nil.
	readyCheck *plan.CheckConfig
	traffic
}

var exitOfCrash = process.Exit{Code: 1}

// isLive reports whether the process's leader runs and has not been told to stop.
func (p *fakeProcess) isLive() bool { return p.leader && !p.signalled }

// live returns the service's oldest live process, or nil.
func (s *fakeService) live() *fakeProcess {
	for _, p := range s.processes {
		if p.isLive() {
			return p
		}
	}
	return nil
}

// process returns the process that an effect names. The core must never act on a process that is gone, because
// its pid may by then belong to another.
func (w *world) process(id ProcessID) *fakeProcess {
	for _, s := range w.services {
		for _, p := range s.processes {
			if p.id == id {
				return p
			}
		}
	}
	panic(violation("an effect names a process that is gone"))
}

// mannerOf returns the manner that a process of a revision would have if it started now.
func (w *world) mannerOf(config *plan.Revision) string {
	if !w.faulty {
		return cmp.Or(config.Environment["DEFECT"], "plain")
	}
	return cmp.Or(config.Environment["DEFECT"], config.Environment["MANNER"])
}

// isAfflicted reports whether a process's manner still applies. A defect, unlike a fault, outlasts the calm.
func (w *world) isAfflicted(p *fakeProcess) bool {
	return w.faulty || p.config.Environment["DEFECT"] != ""
}

// queueSpawn records a process at once, so that invariants count it, and spawns it when its turn comes.
func (w *world) queueSpawn(e Spawn) {
	p := &fakeProcess{id: e.Process, service: w.service(e.Revision.Name), config: e.Revision, manner: "plain"}
	p.service.processes = append(p.service.processes, p)
	w.inTurn(&w.spawnsFree, 2*time.Millisecond, func() { w.spawn(p) })
}

// spawn writes a process's declared file, opens its sockets and forks it, unless a fault gets in the way.
func (w *world) spawn(p *fakeProcess) {
	p.manner = w.mannerOf(p.config)
	err := w.putFiles(p.service, p.config)
	switch {
	case err != nil:
		w.failSpawn(p, WriteError{err})
	case w.faulty && w.now.Before(w.shortageUntil):
		w.seen["a spawn meets a shortage"] = true
		w.failSpawn(p, unix.EMFILE)
	case p.manner == "missing":
		w.failSpawn(p, errors.New("no such program"))
	case w.openSockets(p.config) != "":
		w.failSpawn(p, unix.EADDRINUSE)
	case p.manner == "stalls":
		w.stall(p)
	default:
		w.fork(p)
	}
}

// stall hangs a spawn on a path. Half of the time, the path answers before the daemon gives up on it.
func (w *world) stall(p *fakeProcess) {
	w.seen["a spawn stalls"] = true
	p.stalled = true
	w.step(Stalled{p.id})
	if oneIn(w.random, 2) {
		w.after(pathguard.Timeout, func() { w.failSpawn(p, &pathguard.HungError{Path: "/mnt"}) })
		return
	}
	w.after(time.Second, func() {
		if !p.gone {
			w.fork(p)
		}
	})
}

// failSpawn tells the core that a spawn has failed, unless that spawn has been answered already.
func (w *world) failSpawn(p *fakeProcess, err error) {
	if p.gone || p.spawned {
		return
	}
	w.remove(p)
	p.service.spawnFailed = true
	w.step(Spawned{Process: p.id, Err: err})
}

// fork completes a spawn that succeeds.
func (w *world) fork(p *fakeProcess) {
	s := p.service
	p.spawned = true
	p.leader = true
	p.spawnedAt = w.now
	s.exitedCleanly = false
	s.spawnFailed = false
	s.spawnedAt = w.now

	// Only a history of deploys keeps track of which check came with which revision.
	knowsOwnCheck := w.isDeploy && !s.checkWasChanged
	answersProbes := p.manner != "sick" && p.manner != "hangs"
	p.isImmune = knowsOwnCheck && answersProbes && p.config.Env["API"] == p.config.Env["CHECK"]

	p.firstLoads = make(map[string]time.Time)
	w.load(p, p.config)
	w.step(Spawned{Process: p.id, Pid: int(p.id), PrivatePorts: privatePortsOf(p)})
	w.behave(p)
}

// behave schedules what a new process will do by itself: first its fault, and then its ordinary work.
func (w *world) behave(p *fakeProcess) {
	if w.isDeploy && !p.config.Job {
		w.after(40*time.Millisecond, func() { w.keepUp(p) })
	}
	if p.config.Watchdog > 0 {
		w.feedWatchdog(p)
	}
	if p.service.brokenCopies[p.config.Replica()] && w.faulty {
		w.exitAfter(p, 50*time.Millisecond, 1, true)
	}
	switch p.manner {
	case "crashes":
		w.exitAfter(p, 50*time.Millisecond, 1, true)
	case "quits", "launches":
		w.exitAfter(p, pick(w.random, 50*time.Millisecond, 1500*time.Millisecond), 0, true)
	case "fades":
		w.exitAfter(p, 2*time.Second, 1, true)
	case "collides":
		if ports := privatePortsOf(p); ports != nil {
			w.seen["a private port is taken"] = true
			w.after(20*time.Millisecond, func() { w.step(PortTaken{p.id, ports.Numbers["p"]}) })
		}
	case "writes":
		w.after(10*time.Millisecond, func() { w.write(p.service.name, fmt.Sprint(p.id)) })
	}

	// A job with no timeout does not hang, because nothing would then end its task.
	outrunsTimeout := p.manner == "hangs" && p.config.JobTimeout != 0
	switch {
	case p.manner == "endless":
	case p.config.Job && outrunsTimeout:
		w.exitAfter(p, 6*time.Second, 0, false)
	case p.config.Job:
		takes := pick(w.random, 60*time.Millisecond, 60*time.Millisecond, 2500*time.Millisecond)
		w.exitAfter(p, takes, 0, false)
	case p.manner != "hangs":
		takes := pick(w.random, 60*time.Millisecond, 600*time.Millisecond)
		w.after(takes, func() { w.sayReady(p) })
	}
}

// pollReadiness has little to poll, as fake processes report their own readiness. But the plan may have changed how a
// process is to show that. If it has declared a service to be a job since its spawn, the process must now finish as a
// job would.
func (w *world) pollReadiness(e PollReadiness) {
	if e.Check != nil {
		w.process(e.Process).readyCheck = e.Check
	}
	if e.Ready.Kind == plan.ReadyByExit && !w.core.processes[e.Process].revision.Job {
		w.exitAfter(w.process(e.Process), time.Second, 0, false)
	}
	if e.Ready.Kind == plan.ReadyByProxy && w.process(e.Process).ready {
		w.after(time.Millisecond, func() { w.step(Probed{Process: e.Process}) })
	}
}

// sayReady makes a process ready. The core hears of that only if the process has a notify socket or a private port.
func (w *world) sayReady(p *fakeProcess) {
	p.ready = true
	isHeard := p.config.Ready.Kind == plan.ReadyByNotify || len(p.config.Proxies) > 0
	if isHeard && !p.gone {
		w.step(Probed{Process: p.id})
	}
}

// exitAfter has a process exit by itself after a delay, if it is still live then. An exit that is a fault does not
// happen if the calm comes first.
func (w *world) exitAfter(p *fakeProcess, delay time.Duration, code int, isFault bool) {
	w.after(delay, func() {
		faultHasCeased := isFault && !w.isAfflicted(p)
		if p.isLive() && !faultHasCeased {
			w.exit(p, process.Exit{Code: code})
		}
	})
}

// exit ends a process's leader. The rest of the group ends with it, unless the process's manner leaves some behind.
func (w *world) exit(p *fakeProcess, how process.Exit) {
	w.tracef("> process %d of %s %s", p.id, p.service.name, how)
	p.leader = false
	p.exit = how
	// A stop with "stop-signal: none" only waits for a job, so an exit with code 0 is that job's own result.
	hasFinishedAnyway := p.config.Job && p.config.StopSignal == 0 && how.Code == 0
	if !p.signalled || hasFinishedAnyway {
		p.service.exitedCleanly = how.Code == 0
	}
	if p.config.Job && how.Code == 0 && p.config.Creates != "" {
		p.service.made = true
	}
	hasChildren := p.manner == "forks" || p.manner == "launches"
	groupRemains := w.faulty && hasChildren && !p.signalled
	if !groupRemains {
		w.remove(p)
	} else if oneIn(w.random, 3) {
		w.after(2*time.Second, func() { w.empty(p) })
	}
	w.step(Exited{Process: p.id, Exit: how, GroupAlive: groupRemains})
}

func (w *world) remove(p *fakeProcess) {
	p.gone = true
	p.service.processes = without(p.service.processes, p)
}

// empty ends what a leader has left behind. The last member of the group fails if the process's id is odd.
func (w *world) empty(p *fakeProcess) {
	if p.gone {
		return
	}
	w.remove(p)
	if !p.signalled && p.exit.Code == 0 {
		p.service.exitedCleanly = true
	}
	emptied := Emptied{Process: p.id, Failure: process.Exit{Code: int(p.id % 2)}}
	if emptied.Failure.Code != 0 && w.core.processes[p.id].live() {
		// The leader was only a launcher, so the failure of the server that it left is the service's own.
		p.service.exitedCleanly = false
	}
	w.step(emptied)
}

// signal asks a process's group to end. A Signal that names no process comes from the service's stop-command.
func (w *world) signal(p *fakeProcess, e Signal) {
	p.signalled = true
	takes := pick(w.random, time.Millisecond, time.Millisecond, 400*time.Millisecond)
	if e.Signal == unix.SIGKILL {
		p.killedAt = w.now
	}
	isSentByDaemon := e.Process != 0 && e.Signal != 0
	isIgnored := p.manner == "stubborn" && e.Signal != unix.SIGKILL
	switch {
	case p.manner == "unkillable" && w.faulty:
		takes = 9 * time.Second
	case p.manner == "unsignallable" && w.faulty && isSentByDaemon:
		w.seen["a signal is refused"] = true
		// Someone other than the daemon ends the process later, so that the history can come to rest.
		takes = 9 * time.Second
		w.after(time.Millisecond, func() {
			p.refusedSignal = true
			w.step(SignalRefused{p.id, e.Signal, unix.EPERM})
		})
	case isIgnored, e.Signal == 0:
		return
	}
	w.after(takes, func() {
		if p.leader {
			w.exit(p, process.Exit{Code: 128 + int(e.Signal), Signal: e.Signal})
		} else {
			w.empty(p)
		}
	})
}
