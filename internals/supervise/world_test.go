package supervise

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/plan"
)

// This file has the simulator's clock, and the loop that connects the core to the fakes in the files fake*_test.go.

// epoch is the time at which every world begins.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world stands in for the daemon and the machine around a core. It carries out the core's effects on fake
// processes, files and sockets, and remembers what the invariants need in order to judge those effects.
type world struct {
	core *Core
	// random makes the world's own choices, such as how long a command takes. A seed replays only as long as
	// the draws stay in the same order.
	random *rand.Rand
	now    time.Time
	// events has what is yet to happen, soonest first.
	events []event
	plan   *plan.Plan
	// faulty is true until the calm, which is the point near the end of a history at which faults cease.
	faulty bool
	// closed is true once the daemon has begun to shut down.
	closed bool
	// shortageUntil and diskFullUntil are when the daemon can fork again, and can write again.
	shortageUntil, diskFullUntil time.Time
	// writeErr, unless it is nil, is how each write of a declared file fails.
	writeErr error
	// reloadTime, unless it is 0, is how long a reload-command takes.
	reloadTime time.Duration
	// oldErrorShare is the share of errors that every old revision has had lately.
	oldErrorShare float64
	deployState
	// hasCopies is true in a history whose services may have "replicas".
	hasCopies bool

	// checkEntries has the plan's checks, and savedTrials has what their trials have saved for the next daemon.
	checkEntries map[string]*plan.Check
	savedTrials  map[string]checkrules.SavedTrial
	table        *checkrules.Table
	checks       map[string]*fakeCheck

	services map[string]*fakeService
	// sockets maps the address of each held socket to the service that the socket is held for.
	sockets map[string]string
	// changes and tasks have only those that have not ended.
	changes map[RequestID]*fakeChange
	tasks   map[TaskID]*fakeTask
	// requests counts the requests that have been sent, and so gives each one its number.
	requests int
	// accepted is the change of the last request, or nil if that request opened none.
	accepted *fakeChange
	// history has the entries that the core has made for the services' history.
	history []client.HistoryEntry
	// moves counts the things that have been done to the world, and steps counts the inputs to the core.
	moves, steps int
	lastMove     time.Time
	// The daemon has one queue for spawns and writes, and another for readings of files. spawnsFree and readsFree
	// are when those queues will be empty.
	spawnsFree, readsFree time.Time
	// readAsked is when the core last asked for a reading.
	readAsked time.Time
	// unseenWrites counts the writes to input files that the core has yet to hear of.
	unseenWrites int
	// cancelled has the work that the core has called off.
	cancelled []WorkID

	// seen has the situations that this history has reached (situations_test.go).
	seen map[string]bool
	// trace tells the history line by line. It is kept only if traced is true, because making it is slow.
	traced bool
	trace  []string
}

// event is something that the world will do at a given time.
type event struct {
	at time.Time
	do func()
}

// fakeService is the world's own record of a service. It exists whether or not the plan has the service.
type fakeService struct {
	name string
	// processes has each process from the core's Spawn until its group is empty, oldest first.
	processes []*fakeProcess
	// exitedCleanly is true if the last process exited with code 0 without being asked to.
	exitedCleanly bool
	// contents is the text of the service's input file (fakefiles_test.go).
	contents string
	// hashed is the revision from the last reading, and hashedWith is the contents at that time. They are kept
	// because hashing is slow.
	hashed     *plan.Revision
	hashedWith string
	// made is true if the job's "creates" path exists.
	made bool
	// routes has where the core last sent the service's clients, by copy.
	routes [maxFakeCopies]Route
	copyRecords
	// view is the last View that the core published.
	view View
	// onDisk is the service's declared file, as contentsOf gives it.
	onDisk string
	// filePuts is the number of the core's PutFiles that are under way.
	filePuts int
	// saved is what the core last asked to have saved for the next daemon.
	saved SaveRevisions
	// checkWasChanged is true once the service's check has been redefined with no new revision.
	checkWasChanged bool
	// wasAborted is true if any request has been aborted under this daemon, as that may have affected the service.
	wasAborted bool
	expectations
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
		checks:       make(map[string]*fakeCheck),
	}
	w.table = checkrules.NewTable(nil, nil, w.checkState)
	for _, name := range serviceNames {
		w.services[name] = &fakeService{name: name}
	}
	return w
}

func (w *world) service(name string) *fakeService { return w.services[name] }

func (w *world) tracef(format string, args ...any) {
	if w.traced {
		stamp := fmt.Sprintf("%8.3f ", w.now.Sub(epoch).Seconds())
		w.trace = append(w.trace, stamp+fmt.Sprintf(format, args...))
	}
}

// after has the world do something once a delay has passed. Events that are due at the same time happen in the
// order in which they were added.
func (w *world) after(delay time.Duration, do func()) {
	at := w.now.Add(delay)
	i := slices.IndexFunc(w.events, func(e event) bool { return e.at.After(at) })
	if i < 0 {
		i = len(w.events)
	}
	w.events = slices.Insert(w.events, i, event{at, do})
}

// inTurn adds work to a queue that does one thing at a time. free points to the time at which that queue will be
// empty, and do is called when the work has finished.
func (w *world) inTurn(free *time.Time, takes time.Duration, do func()) {
	*free = latest(*free, w.now).Add(takes)
	w.after(free.Sub(w.now), do)
}

// pass lets a span of time go by. The clock jumps to each of the world's events and each of the core's deadlines
// in turn. If an event and a deadline coincide, the event comes first.
func (w *world) pass(span time.Duration) {
	end := w.now.Add(span)
	for {
		deadline := w.core.Deadline()
		hasDeadline := !deadline.IsZero() && !deadline.After(end)
		horizon := end
		if hasDeadline {
			horizon = deadline
		}
		switch {
		case len(w.events) > 0 && !w.events[0].at.After(horizon):
			e := w.events[0]
			w.events = w.events[1:]
			w.now = e.at
			e.do()
		case hasDeadline:
			w.now = deadline
			w.step(Tick{})
		default:
			w.now = end
			w.checkTasksEnd()
			return
		}
	}
}

// step gives the core one input. Each effect is judged before it is carried out, so an invariant sees the world
// as that effect finds it.
func (w *world) step(in Input) {
	effects := w.core.Step(w.now, in)
	w.tellChecks(effects)
	for _, effect := range effects {
		if w.hasCopies {
			w.checkEffectOnCopies(effect)
		} else {
			w.checkEffect(effect)
		}
		w.carryOut(effect)
	}
	w.checkAfterStep()
}

// carryOut does what the daemon would do for an effect. Any answer reaches the core in a later event.
func (w *world) carryOut(effect Effect) {
	switch e := effect.(type) {
	case ReadFiles:
		w.answerReadFiles(e)
	case PutFiles:
		w.answerPutFiles(e)
	case Preflight:
		w.preflight(e)
	case RunReload:
		w.reload(e)
	case RunStop:
		w.runStopCommand(e)
	case Cancel:
		w.cancel(e.ID)
	case FindPorts:
		w.after(5*time.Millisecond, w.reportPortHolders)
	case KeepSockets:
		w.inTurn(&w.spawnsFree, 0, func() { w.closeOtherSockets(e) })
	case PinPorts:
		w.after(time.Millisecond, func() { w.pin(e.Pin) })
	case Spawn:
		w.queueSpawn(e)
	case PollReadiness:
		w.pollReadiness(e)
	case WatchMemory:
		w.watchMemory(w.process(e.Process), e.Limit)
	case Route:
		w.route(e)
	case Drain:
		w.drain(w.process(e.Process))
	case Signal:
		w.signal(w.process(e.Process), e)
	case ServiceChanged:
		w.service(e.After.Name).view = e.After
	case SaveRevisions:
		w.noteSaved(e)
	case Forgotten:
		s := w.service(e.Last.Name)
		w.inTurn(&w.spawnsFree, 0, func() { s.onDisk = "" })
		s.exitedCleanly = false
		s.stoppedBy = 0
	case Remember:
		w.history = append(w.history, e.Entry)
	case Ending:
		w.closed = true
	case Log:
		w.tracef("  %s", e.Text)
	case Warn:
		w.tracef("  warning: %s", e.Text)
	default:
		w.record(effect)
	}
}
