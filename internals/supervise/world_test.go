package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

const (
	badContents    = "bad"    // fails a preflight or a reload
	brokenContents = "broken" // cannot be read as an env file or a source
	sickContents   = "sick"   // passes a preflight, and then fails every probe
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world is a fake clock, with fake processes, files and sockets. It carries out
// the core's effects, and remembers what it needs to judge them.
type world struct {
	core   *Core
	random *rand.Rand
	now    time.Time
	events []event // in order of time
	plan   *plan.Plan
	faulty bool
	closed bool
	// shortageUntil and diskFullUntil are when the daemon can fork again, and can write again.
	shortageUntil, diskFullUntil time.Time
	deployState

	// checkEntries has the plan's checks, and savedTrials what their trials have saved.
	checkEntries map[string]*plan.Check
	savedTrials  map[string]checkrules.SavedTrial
	table        *checkrules.Table
	checks       map[string]*fakeCheck

	services map[string]*fakeService
	sockets  map[string]string // the service that each is held for
	changes  map[RequestID]*fakeChange
	tasks    map[TaskID]*fakeTask
	// requests numbers those that have been sent, and accepted is the change of the last.
	requests     int
	accepted     *fakeChange
	moves, steps int
	lastMove     time.Time
	// spawnsFree and readsFree keep each of those in order, as the loop does.
	spawnsFree, readsFree time.Time
	readAsked             time.Time
	unseenWrites          int
	cancelled             []WorkID

	seen   map[string]bool
	traced bool
	trace  []string
}

type event struct {
	at time.Time
	do func()
}

type fakeService struct {
	name          string
	processes     []*fakeProcess
	exitedCleanly bool
	contents      string
	// hashed is the last reading, kept as hashing is slow.
	hashed     *plan.Revision
	hashedWith string
	made       bool
	view       View
	// onDisk is the service's declared file, as contentsOf gives it.
	onDisk string
	saved  SaveRevisions
	// checkWasChanged means that its check has been redefined with no new revision.
	checkWasChanged bool
	wasAborted      bool
	expectations
}

type fakeProcess struct {
	id      ProcessID
	service *fakeService
	config  *plan.Revision
	manner  string
	// spawned holds from the fork, leader until its exit, and gone once its group is empty.
	spawned, leader, gone bool
	ready, signalled      bool
	spawnedAt, killedAt   time.Time
	exit                  process.Exit
	// loaded is the text of the declared file that the process last read, at loadedAt.
	loaded   string
	loadedAt time.Time
	// firstLoads has, by hash, when the process first loaded each revision.
	firstLoads map[string]time.Time
	// isImmune means that the process passes the check that came with its revision, so no check may end it.
	isImmune bool
	// stalled means that the core has heard that its spawn hangs.
	stalled bool
	// refusedSignal and lostSocketSeen mean that the core has heard of those faults.
	refusedSignal, lostSocketSeen bool
}

type fakeChange struct {
	number, movedAt         int
	kind                    client.ChangeKind
	failed, ended, withdrew bool
	tasks                   int
	twin                    *fakeChange
}

type fakeTask struct {
	change  *fakeChange
	service *fakeService
	kind    client.ChangeKind
	began   time.Time
}

func newWorld(seed uint64, traced bool) *world {
	w := &world{
		core:     New(seed),
		random:   rand.New(rand.NewPCG(seed, 3)),
		now:      epoch,
		lastMove: epoch,
		plan:     new(plan.Plan),
		faulty:   true,
		traced:   traced,
		services: make(map[string]*fakeService),
		sockets:  make(map[string]string),
		changes:  make(map[RequestID]*fakeChange),
		tasks:    make(map[TaskID]*fakeTask),
		seen:     make(map[string]bool),

		checkEntries: make(map[string]*plan.Check),
		savedTrials:  make(map[string]checkrules.SavedTrial),
		table:        checkrules.NewTable(nil),
		checks:       make(map[string]*fakeCheck),
	}
	for _, name := range serviceNames {
		w.services[name] = &fakeService{name: name}
	}
	return w
}

func (w *world) service(name string) *fakeService { return w.services[name] }

// live returns the oldest process whose leader runs and has not been told to end, or nil.
func (s *fakeService) live() *fakeProcess {
	for _, p := range s.processes {
		if p.leader && !p.signalled {
			return p
		}
	}
	return nil
}

func (w *world) tracef(format string, args ...any) {
	if w.traced {
		w.trace = append(w.trace, fmt.Sprintf("%8.3f ", w.now.Sub(epoch).Seconds())+fmt.Sprintf(format, args...))
	}
}

func (w *world) after(delay time.Duration, do func()) {
	at := w.now.Add(delay)
	i := slices.IndexFunc(w.events, func(e event) bool { return e.at.After(at) })
	if i < 0 {
		i = len(w.events)
	}
	w.events = slices.Insert(w.events, i, event{at, do})
}

// inTurn is after, for a queue that does one thing at a time.
func (w *world) inTurn(free *time.Time, takes time.Duration, do func()) {
	*free = latest(*free, w.now).Add(takes)
	w.after(free.Sub(w.now), do)
}

func (w *world) pass(span time.Duration) {
	for end := w.now.Add(span); ; {
		switch deadline := w.core.Deadline(); {
		case len(w.events) > 0 && !w.events[0].at.After(end) && (deadline.IsZero() || !w.events[0].at.After(deadline)):
			e := w.events[0]
			w.events = w.events[1:]
			w.now = e.at
			e.do()
		case !deadline.IsZero() && !deadline.After(end):
			w.now = deadline
			w.step(Tick{})
		default:
			w.now = end
			w.checkTasksEnd()
			return
		}
	}
}

func (w *world) step(in Input) {
	effects := w.core.Step(w.now, in)
	w.tellChecks(effects)
	for _, effect := range effects {
		w.checkEffect(effect)
		w.carryOut(effect)
	}
	w.checkAfterStep()
}

func (w *world) request(action client.ServiceAction, names ...string) *fakeChange {
	if action == client.ServiceActionReplan {
		names = nil
	}
	w.tracef("> %s %s", action, strings.Join(names, " "))
	w.requests++
	w.accepted = nil
	w.noteRequest(action, names)
	w.step(Request{Action: action, Names: names})
	return w.accepted
}

func (w *world) requestTwice(action client.ServiceAction, name string) {
	if first, second := w.request(action, name), w.request(action, name); first != nil && second != nil {
		first.twin, second.twin = second, first
	}
}

func (w *world) abort(id RequestID) {
	w.tracef("> abort %d", id)
	w.changes[id].withdrew = true
	for _, s := range w.services {
		s.wasAborted = true
	}
	w.noteAbort(w.changes[id])
	w.step(Abort{id})
}

func (w *world) read(config *plan.Config) Reading {
	s := w.service(config.Name)
	r := Reading{Config: config, Created: config.Creates != "" && s.made}
	if s.hashed != nil && s.hashed.Config == config && s.hashedWith == s.contents {
		r.Revision = s.hashed
		return r
	}
	var files plan.Contents
	if len(config.Watch) > 0 {
		files.Watched = plan.PairsOf(map[string]string{config.Watch[0]: s.contents})
	}
	if len(config.EnvFiles) > 0 {
		files.Env = map[string]string{"FILE": s.contents}
	}
	for _, rule := range config.RulesToRead() {
		files.Sources = map[string][]plan.CopiedFile{rule.Path: {{Data: s.contents, Mode: 0o644}}}
	}
	if len(config.EnvFiles)+len(files.Sources) > 0 && s.contents == brokenContents {
		r.Err = errors.New("the file is broken")
	} else {
		r.Revision = config.With(files)
		s.hashed, s.hashedWith = r.Revision, s.contents
	}
	return r
}

func (w *world) readAll(configs []*plan.Config) (readings []Reading) {
	for _, config := range configs {
		readings = append(readings, w.read(config))
	}
	return readings
}

func (w *world) write(name, contents string) {
	w.tracef("> write %s: %s", name, contents)
	w.service(name).contents = contents
	w.unseenWrites++
	w.after(500*time.Millisecond, func() {
		if config := w.plan.Configs[name]; config != nil && config.HasFiles() {
			w.step(FilesChanged{[]Reading{w.read(config)}, true})
		}
		w.unseenWrites--
	})
}

// calm ends every fault, and sends no request.
func (w *world) calm() {
	w.tracef("> calm")
	w.faulty = false
	w.lastMove = w.now
	for _, name := range serviceNames {
		s := w.service(name)
		if slices.Contains([]string{badContents, brokenContents, sickContents}, s.contents) {
			w.write(name, "mended")
		}
		for _, p := range slices.Clone(s.processes) {
			if p.manner == "hangs" && p.leader && !p.signalled {
				w.sayReady(p)
			}
		}
	}
	w.pass(taskLimit)
	// A schedule never rests, so it is taken away once it has been seen to be kept.
	for _, name := range serviceNames {
		w.checkScheduleIsKept(w.service(name))
		w.editService(name, func(s *plan.Service) { s.Every = "" })
	}
	w.pass(2 * time.Minute)
}

func (w *world) carryOut(effect Effect) {
	switch e := effect.(type) {
	case ReadFiles:
		takes := pick(w.random, time.Millisecond, time.Millisecond, 40*time.Millisecond)
		if w.readAsked.Equal(w.now) && w.readsFree.After(w.now) {
			takes = 0 // they share a pass
		}
		w.readAsked = w.now
		w.inTurn(&w.readsFree, takes, func() {
			w.step(FilesChanged{Readings: w.readAll(ToRead(w.plan))})
			w.noteReadingEnds(e.ID)
			w.step(FilesRead{e.ID, w.readAll(e.Configs)})
		})
	case Preflight:
		w.preflight(e)
	case RunReload:
		w.reload(e)
	case Cancel:
		w.cancelled = append(w.cancelled, e.ID)
		if p := w.core.processes[ProcessID(e.ID)]; p != nil && p.phase == spawning {
			w.seen["a stalled spawn is called off"] = true
			stalled := w.process(p.id)
			w.after(time.Millisecond, func() { w.failSpawn(stalled, context.Canceled) })
		}
	case RunStop:
		p := w.process(e.Process)
		p.signalled = true
		if oneIn(w.random, 2) {
			w.signal(p, Signal{Signal: unix.SIGTERM}) // as the command would
		}
		w.after(
			pick(w.random, 5*time.Millisecond, 5*time.Millisecond, 3*time.Second),
			func() { w.step(StopCommandEnded{Process: e.Process}) },
		)
	case Ending:
		w.closed = true
	case FindPorts:
		w.after(5*time.Millisecond, func() {
			holders := make(map[string]bool)
			for name, s := range w.services {
				holders[name] = slices.ContainsFunc(
					s.processes,
					func(p *fakeProcess) bool { return len(p.config.Ports) > 0 },
				)
			}
			w.step(PortsFound{holders})
		})
	case KeepSockets:
		w.inTurn(&w.spawnsFree, 0, func() {
			maps.DeleteFunc(w.sockets, func(address, holder string) bool {
				return holder == e.Service && !slices.Contains(e.Addresses, address)
			})
		})
	case Spawn:
		p := &fakeProcess{id: e.Process, service: w.service(e.Revision.Name), config: e.Revision, manner: "plain"}
		p.service.processes = append(p.service.processes, p)
		w.inTurn(&w.spawnsFree, 2*time.Millisecond, func() { w.spawn(p) })
	case PollReadiness:
		if p := w.core.processes[e.Process]; e.Ready.Kind == plan.ReadyByExit && !p.revision.Job {
			w.exitAfter(w.process(e.Process), time.Second, 0, false) // it has been declared a job since its spawn
		}
	case Signal:
		w.signal(w.process(e.Process), e)
	case ServiceChanged:
		w.service(e.After.Name).view = e.After
	case PutFiles:
		w.seen["files are put back"] = true
		w.inTurn(&w.spawnsFree, time.Millisecond, func() {
			w.step(FilesPut{e.Service, w.putFiles(w.service(e.Service), e.Revision)})
		})
	case PinPorts:
		w.after(time.Millisecond, func() { w.pin(e.Pin) })
	case SaveRevisions:
		w.noteSaved(e)
	case Forgotten:
		w.inTurn(&w.spawnsFree, 0, func() { w.service(e.Last.Name).onDisk = "" })
		w.service(e.Last.Name).exitedCleanly = false
		w.service(e.Last.Name).stoppedBy = 0
	case Log:
		w.tracef("  %s", e.Text)
	case Warn:
		w.tracef("  warning: %s", e.Text)
	default:
		w.record(effect)
	}
}

// record keeps the changes and their tasks.
func (w *world) record(effect Effect) {
	switch e := effect.(type) {
	case ChangeOpened:
		w.changes[e.Request] = &fakeChange{number: w.requests, movedAt: w.moves, kind: e.Kind}
		w.tracef("  change %d: %s", e.Request, e.Summary)
	case Accepted:
		w.accepted = w.changes[e.Request]
	case TaskAdded:
		t := &fakeTask{change: w.changes[e.Request], kind: e.Kind, began: w.now}
		if _, name, named := strings.Cut(e.Summary, `"`); named {
			t.service = w.service(name[:1])
			t.service.automaticAt = -1 // an automatic replan clears the count, as any request does
		}
		t.change.tasks++
		w.tasks[e.Task] = t
		w.noteTask(t)
		w.tracef("  task %d of change %d: %s", e.Task, e.Request, e.Summary)
	case TaskEnded:
		w.tracef("  task %d ends: held %v, %v", e.Task, e.Held, e.Err)
		w.tasks[e.Task].change.failed = w.tasks[e.Task].change.failed || e.Err != nil
		delete(w.tasks, e.Task)
	case ChangeEnded:
		w.changes[e.Request].ended = true
		w.checkTwins(w.changes[e.Request])
		delete(w.changes, e.Request)
	}
}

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

func (w *world) pin(pin plan.Pin) {
	pinned, err := w.plan.WithPin(pin)
	if err != nil {
		violated("ports cannot be pinned: %v", err)
	}
	w.tracef("> pin %s: %v", pin.Service, pin.Ports)
	w.plan = pinned
	w.step(PlanChanged{pinned, w.readAll(ToRead(pinned))})
}

func (w *world) commandResult(config *plan.Revision) CommandResult {
	readsContents := len(config.Watch)+len(config.EnvFiles) > 0
	findsBadFile := contentsOf(config) == "file:"+badContents ||
		(readsContents && w.service(config.Name).contents == badContents)
	if w.mannerOf(config) == "refused" || findsBadFile {
		return CommandResult{Exit: process.Exit{Code: 1}}
	}
	return CommandResult{}
}

func (w *world) reload(e RunReload) {
	p := w.process(e.Process)
	w.inTurn(&w.spawnsFree, time.Millisecond, func() {
		if slices.Contains(w.cancelled, e.ID) {
			return
		}
		result, takes := Reloaded{ID: e.ID, Unwritten: w.putFiles(p.service, e.Revision)}, time.Duration(0)
		switch {
		case result.Unwritten != nil:
		case e.Revision.ReloadCommand != nil:
			result.Command, takes = w.commandResult(e.Revision), 20*time.Millisecond
			if !result.Command.failed() {
				w.load(p, e.Revision)
			}
		case w.faulty && p.manner == "unsignallable":
			result.Command.Err = unix.EPERM
		default:
			w.load(p, e.Revision)
		}
		w.after(takes, func() { w.step(result) })
	})
}

// loseSocket has a process ruin its held socket. The daemon sees that at once, and again after any spawn under way.
func (w *world) loseSocket(p *fakeProcess) {
	if p.gone || p.signalled || w.closed {
		return
	}
	w.tracef("> process %d of %s loses its socket", p.id, p.service.name)
	isSpawning := slices.ContainsFunc(p.service.processes, func(other *fakeProcess) bool { return !other.spawned })
	p.lostSocketSeen = !isSpawning && w.core.services[p.service.name].meantToRun()
	w.step(SocketLost{p.id, p.config.Listen[0].Address()})
	w.after(time.Second, func() { w.loseSocket(p) })
}

func (w *world) preflight(e Preflight) {
	w.inTurn(&w.spawnsFree, time.Millisecond, func() {
		result, takes := Preflighted{ID: e.ID}, time.Duration(0)
		if slices.Contains(w.cancelled, e.ID) {
			return
		}
		if result.Unrunnable = w.putFiles(w.service(e.Revision.Name), e.Revision); result.Unrunnable != nil {
			w.step(result)
			return
		}
		if w.mannerOf(e.Revision) == "missing" {
			result.Unrunnable, result.FixableOnDisk = errors.New("no such program"), true
		} else if holder := w.openSockets(e.Revision); slices.Contains(e.Leaving, holder) {
			result.PortsBusy = true
		} else if holder != "" {
			result.Unrunnable = unix.EADDRINUSE
		}
		if e.Revision.Preflight != nil {
			result.Command, takes = w.commandResult(
				e.Revision,
			), pick(
				w.random,
				10*time.Millisecond,
				10*time.Millisecond,
				time.Second,
			)
		}
		w.after(takes, func() {
			if !result.Command.failed() {
				w.service(e.Revision.Name).passed[e.Revision.Hash] = true
			}
			w.step(result)
		})
	})
	if s := w.service(e.Revision.Name); s.passed == nil {
		s.passed = make(map[string]bool)
	}
}

// openSockets returns the service that is in the way of a config's socket, or "".
func (w *world) openSockets(config *plan.Revision) string {
	for _, socket := range config.Listen {
		holder := w.sockets[socket.Address()]
		for _, name := range serviceNames {
			if holder == "" &&
				slices.ContainsFunc(
					w.service(name).processes,
					func(p *fakeProcess) bool { return p.spawned && p.config.SharesAddress(config.Config) },
				) {
				return name
			}
		}
		if holder != "" && holder != config.Name {
			return holder
		}
		w.sockets[socket.Address()] = config.Name
	}
	return ""
}

func (w *world) spawn(p *fakeProcess) {
	p.manner = w.mannerOf(p.config)
	switch err := w.putFiles(p.service, p.config); {
	case err != nil:
		w.failSpawn(p, err)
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

// stall hangs a spawn on a path, which may answer before the daemon gives up on it.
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

func (w *world) failSpawn(p *fakeProcess, err error) {
	if !p.gone && !p.spawned {
		w.remove(p)
		p.service.spawnFailed = true
		w.step(Spawned{Process: p.id, Err: err})
	}
}

func (w *world) fork(p *fakeProcess) {
	p.spawned, p.leader, p.spawnedAt = true, true, w.now
	p.service.exitedCleanly = false
	p.service.spawnFailed = false
	p.service.spawnedAt = w.now
	p.isImmune = w.isDeploy && !p.service.checkWasChanged && p.manner != "sick" && p.manner != "hangs" &&
		p.config.Env["API"] == p.config.Env["CHECK"]
	p.firstLoads = make(map[string]time.Time)
	w.load(p, p.config)
	w.step(Spawned{Process: p.id, Pid: int(p.id)})
	w.behave(p)
}

// exitAfter drops a fault that has not struck by the calm.
func (w *world) exitAfter(p *fakeProcess, delay time.Duration, code int, isFault bool) {
	w.after(delay, func() {
		if p.leader && !p.signalled && (w.isAfflicted(p) || !isFault) {
			w.exit(p, process.Exit{Code: code})
		}
	})
}

// behave lays out a process's life.
func (w *world) behave(p *fakeProcess) {
	if w.isDeploy && !p.config.Job {
		w.after(40*time.Millisecond, func() { w.keepUp(p) })
	}
	switch p.manner {
	case "crashes":
		w.exitAfter(p, 50*time.Millisecond, 1, true)
	case "quits", "launches":
		w.exitAfter(p, pick(w.random, 50*time.Millisecond, 1500*time.Millisecond), 0, true)
	case "fades":
		w.exitAfter(p, 2*time.Second, 1, true)
	case "writes":
		w.after(10*time.Millisecond, func() { w.write(p.service.name, fmt.Sprint(p.id)) })
	}
	switch {
	case p.manner == "endless":
	case p.config.Job && (p.manner != "hangs" || p.config.JobTimeout == 0):
		w.exitAfter(p, pick(w.random, 60*time.Millisecond, 60*time.Millisecond, 2500*time.Millisecond), 0, false)
	case p.config.Job:
		w.exitAfter(p, 6*time.Second, 0, false)
	case p.manner != "hangs":
		w.after(pick(w.random, 60*time.Millisecond, 600*time.Millisecond), func() { w.sayReady(p) })
	}
}

func (w *world) sayReady(p *fakeProcess) {
	if p.ready = true; p.config.Ready.Kind == plan.ReadyByNotify && !p.gone {
		w.step(Probed{Process: p.id})
	}
}

func (w *world) exit(p *fakeProcess, how process.Exit) {
	w.tracef("> process %d of %s %s", p.id, p.service.name, how)
	p.leader, p.exit = false, how
	if !p.signalled {
		p.service.exitedCleanly = how.Code == 0
	}
	remains := w.faulty && (p.manner == "forks" || p.manner == "launches") && !p.signalled
	if p.config.Job && how.Code == 0 && p.config.Creates != "" {
		p.service.made = true
	}
	if !remains {
		w.remove(p)
	} else if oneIn(w.random, 3) {
		w.after(2*time.Second, func() { w.empty(p) })
	}
	w.step(Exited{Process: p.id, Exit: how, GroupAlive: remains})
}

func (w *world) remove(p *fakeProcess) {
	p.gone = true
	p.service.processes = without(p.service.processes, p)
}

func (w *world) empty(p *fakeProcess) {
	if !p.gone {
		w.remove(p)
		p.service.exitedCleanly = p.service.exitedCleanly || !p.signalled && p.exit.Code == 0
		news := Emptied{Process: p.id, Failure: process.Exit{Code: int(p.id % 2)}}
		if news.Failure.Code != 0 && w.core.processes[p.id].live() {
			p.service.exitedCleanly = false
		}
		w.step(news)
	}
}

func (w *world) signal(p *fakeProcess, e Signal) {
	p.signalled = true
	takes := pick(w.random, time.Millisecond, time.Millisecond, 400*time.Millisecond)
	if e.Signal == unix.SIGKILL {
		p.killedAt = w.now
	}
	switch {
	case p.manner == "unkillable" && w.faulty:
		takes = 9 * time.Second
	case p.manner == "unsignallable" && w.faulty && e.Process != 0 && e.Signal != 0:
		w.seen["a signal is refused"] = true
		takes = 9 * time.Second // someone else ends it
		w.after(time.Millisecond, func() {
			p.refusedSignal = true
			w.step(SignalRefused{p.id, e.Signal, unix.EPERM})
		})
	case p.manner == "stubborn" && e.Signal != unix.SIGKILL, e.Signal == 0:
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
