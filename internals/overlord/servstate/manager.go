// Package servstate runs services. It is the loop around supervise.Core, called the core, which
// makes every decision but does no I/O. One goroutine passes inputs to the core, and hands each
// effect that the core returns to a worker that may block (loop.go). The workers report their
// results as further inputs.
//
//	child.go        forks a process, and reports its end
//	readiness.go    polls a ready check or port
//	commands.go     runs preflights, reload-commands and stop-commands
//	reader.go       reads env files and watched files
//	files.go        writes declared files
//	memorywatch.go  samples the memory of processes that have a limit
//	sockets.go      opens held sockets ahead of a spawn
//	socketwatch.go  repairs held sockets, and checks that their clients are served
//	spawnqueue.go   runs forks and socket work in order, and sets aside a job whose path hangs
//	outbox.go       informs the log, the state and other managers, in order
package servstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/tomb.v2"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/proxy"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// socketCloseWait is how long a shutdown waits for the files of sockets to be removed.
const socketCloseWait = time.Second

// Files gives the effective config of a service that has env files or watched files. The effective
// config is the plan's config combined with the contents of those files.
type Files interface {
	// NewReader returns a function that reads a service's files afresh. The function reads a file
	// only once, even if several services share it.
	NewReader() func(*plan.Config) (*plan.Revision, error)
	// Cached uses the last reading of the files. If they have not been read yet, it returns nil,
	// nil.
	Cached(*plan.Config) (*plan.Revision, error)
}

// Prober examines services from outside, through their checks and their ports.
type Prober interface {
	// Passes, PassesOwn and Listens test readiness, and return nil for ready. Passes probes a process by the definition
	// of a check that is in force, and PassesOwn by one that has come with the process's revision.
	Passes(ctx context.Context, process *plan.Revision, pid int, check string) error
	PassesOwn(ctx context.Context, check *plan.CheckConfig, process *plan.Revision, pid int) error
	Listens(ctx context.Context, service string, port plan.Port) error
	// Listeners looks at who has a TCP port that is meant for a process and its descendants.
	Listeners(target *process.Process, port int) PortSighting
	// HasClosed reports whether it is certain that no process of a service has open the socket with an inode.
	HasClosed(service string, inode uint64) bool
	// PortHolders names the services that have a port open, or may have.
	PortHolders() map[string]bool
	// MayHold reports whether a service has a port open, or may have.
	MayHold(service string, port plan.Port, startedAsRoot bool) bool
}

// Options are what a Manager works with.
type Options struct {
	// Dir is $PEBBLE, which is the preferred directory for notify sockets.
	Dir    string
	Reaper *process.Reaper
	Logs   *servicelog.Hub
	State  *state.State
	Log    *logger.Logger
	Files  Files
	Writer Writer
	Prober Prober
	// Memory returns how many bytes some processes use together.
	Memory func(pids []int) int64
	// DownChecks names the checks that a service names in "on-check-failure" or "ready", and that
	// are down.
	DownChecks func(service string) []string
	// KilledForMemory, if not nil, reports whether the OOM killer has struck. It is called for each
	// death by a SIGKILL that the daemon did not send.
	KilledForMemory func() bool
	// ProxyBudget is called once, when a service with "proxy" first starts.
	ProxyBudget func() *proxy.Budget
	// Cleared is closed once an earlier daemon's processes are gone. No
	// service starts before then.
	Cleared <-chan struct{}

	// The remaining functions are called one at a time, in the order of events.

	// Changed gets all that one step of the core has changed: the new plan, or nil, and the views of services.
	Changed func(*plan.Plan, []supervise.View)
	// PinPorts asks for a new plan. It must not wait for that, as PlanChanged waits for these functions.
	PinPorts      func(plan.Pin)
	SaveRevisions func(supervise.SaveRevisions)
	GroupChanged  func(supervise.GroupChanged)
	// End is called when an action asks the daemon to exit. It must not block.
	End func(supervise.Ending)
}

// Manager runs the plan's services.
type Manager struct {
	opts  Options
	tomb  tomb.Tomb
	inbox inbox

	// mu lets other goroutines read the core and the children between the loop's steps.
	mu       sync.RWMutex
	core     *supervise.Core
	children map[supervise.ProcessID]*child

	// readinessFollower is the function that was given to FollowReadiness, if any.
	readinessFollower atomic.Pointer[func(isReady bool)]

	// commands can cancel each spawn and command that is under way. Only the loop uses the map.
	commands map[supervise.WorkID]context.CancelFunc
	// running counts those spawns and commands, so that Shutdown can wait for them.
	running sync.WaitGroup

	// spawns and signals are separate queues, because a fork may take long and must not delay a
	// signal.
	spawns  spawnQueue
	signals worker
	reader  reader
	outbox  outbox

	sockets     sockets.Table
	socketWatch socketWatch
	escapeWatch escapeWatch
	memoryWatch memoryWatch
	traffic     traffic
	// cleanupContext bounds the work of repairing and closing sockets, and of putting files back. It ends shortly
	// after the last service has stopped, so that a path which hangs does not hold up the daemon's exit.
	cleanupContext context.Context
	endCleanup     context.CancelFunc

	// writes counts, for each service, the times that its declared files have been written.
	writesMu sync.Mutex
	writes   map[string]uint64
	// writtenPorts has the private ports with which each service's files were last written. writesMu guards it too.
	writtenPorts map[string]*plan.PrivatePorts

	// planMu guards plan. It is also held from taking cached readings of files until they are
	// posted, so that an older reading never reaches the core after a newer one.
	planMu sync.Mutex
	plan   *plan.Plan
}

// New returns a manager with an empty plan.
func New(opts Options) *Manager {
	m := &Manager{
		opts:     opts,
		inbox:    inbox{wake: make(chan struct{}, 1)},
		core:     supervise.New(rand.Uint64()),
		children: make(map[supervise.ProcessID]*child),
		commands: make(map[supervise.WorkID]context.CancelFunc),
		writes:   make(map[string]uint64),
		plan:     new(plan.Plan),

		writtenPorts: make(map[string]*plan.PrivatePorts),
	}
	m.outbox = newOutbox(m)
	m.reader.manager = m
	m.escapeWatch.manager = m
	m.memoryWatch.manager = m
	m.traffic = traffic{
		manager:      m,
		budget:       sync.OnceValue(opts.ProxyBudget),
		services:     make(map[string]*proxiedService),
		privatePorts: make(map[int]bool),
	}
	m.socketWatch = socketWatch{manager: m, services: make(map[string]*watchedService)}
	m.cleanupContext, m.endCleanup = context.WithCancel(context.Background())
	select {
	case <-opts.Cleared:
		m.post(supervise.Cleared{})
	default:
		go func() {
			<-opts.Cleared
			m.post(supervise.Cleared{})
		}()
	}
	m.tomb.Go(m.loop)
	return m
}

// PlanChanged adopts a plan, and returns once Options.Changed has been told of it. It starts and stops nothing.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.planMu.Lock()
	var changed []*plan.Config
	for _, name := range p.ChangedSince(m.plan) {
		if config := p.Configs[name]; config != nil && config.HasFiles() {
			changed = append(changed, config)
		}
	}
	m.plan = p
	delivered := make(chan reply, 1)
	m.inbox.add(message{input: supervise.PlanChanged{Plan: p, Readings: m.cached(changed)}, replies: delivered})
	m.planMu.Unlock()
	select {
	case <-delivered:
	case <-m.tomb.Dead():
	}
}

// Restore gives the core what an earlier daemon saved of a service. It must be called before any request.
func (m *Manager) Restore(saved supervise.Restored) { m.post(saved) }

// ConfigMayHaveChanged tells the core that a service's files have changed, and that the burst of
// writes is over. It does not wait for the core.
func (m *Manager) ConfigMayHaveChanged(name string) {
	m.lookForEdits(name)
	m.planMu.Lock()
	defer m.planMu.Unlock()
	if config := m.plan.Configs[name]; config != nil {
		m.post(supervise.FilesChanged{Readings: m.cached([]*plan.Config{config}), Settled: true})
	}
}

// Request asks for an action on services, and returns the change, which is the record through which
// clients follow the action's progress.
func (m *Manager) Request(action client.ServiceAction, names []string) (*state.Change, error) {
	return m.request(supervise.Request{Action: action, Names: names})
}

// Autostart starts the enabled services when the daemon starts. No client waits for the result, so
// a failure is recorded as a warning.
func (m *Manager) Autostart() (*state.Change, error) {
	return m.request(supervise.Request{Action: client.ServiceActionAutostart, AtBoot: true})
}

// request passes a request to the core. It returns once the request's change exists, with the tasks
// that are known from the start.
func (m *Manager) request(in supervise.Input) (*state.Change, error) {
	// First notice any process group that has emptied without a signal from the kernel.
	m.opts.Reaper.Sweep()
	replies := make(chan reply, 1)
	m.inbox.add(message{input: in, replies: replies})
	select {
	case r := <-replies:
		return r.change, r.err
	case <-m.tomb.Dead():
		return nil, supervise.ErrShuttingDown
	}
}

// Preview returns what a replan would do if p were the plan. It runs no preflight, the test that a
// new config gets before the old process is stopped.
func (m *Manager) Preview(p *plan.Plan) ([]client.PreviewStep, error) {
	readings := m.read(m.opts.Files.NewReader(), supervise.ToRead(p))
	if len(readings) > 0 {
		// The reading may have found edits to declared files, which the core must have heard of.
		m.postAndWait(supervise.Tick{})
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Preview(p, readings)
}

// Services describes the named services, or all services if there are no names, in order of name.
func (m *Manager) Services(names []string) []supervise.Info {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Services(time.Now(), names, m.opts.DownChecks)
}

// Reasons says, for each service that is not as planned, what is wrong and what happens next.
func (m *Manager) Reasons() []client.StatusReason {
	m.socketWatch.inspectAll()
	m.traffic.inspect()
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Reasons(time.Now())
}

// Ready reports whether each service with "health: ready" is ready or done.
func (m *Manager) Ready() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Ready()
}

// FollowReadiness has f called with the result of Ready, once before it returns and then after each step of the core.
// f must not block.
func (m *Manager) FollowReadiness(f func(isReady bool)) {
	m.readinessFollower.Store(&f)
	m.postAndWait(supervise.Tick{})
}

// Context returns the config that supplies the user, environment and directory for a command that
// runs in a service's context, such as an exec check.
//
// Normally this is the config in the plan. In two cases it is the config of the running process
// instead. The first is when that process is meant to serve on with an old config. The second is when
// an env file is broken: an exec check would otherwise fail, and end a process that could not be
// started again.
func (m *Manager) Context(name string, replica int) (*plan.Revision, error) {
	m.mu.RLock()
	known := m.core.Context(name, replica)
	m.mu.RUnlock()
	switch {
	case known.Config == nil:
		return nil, fmt.Errorf("context service %q not found", name)
	case known.Revision != nil:
		return known.Revision, nil
	}
	r := m.read(m.opts.Files.NewReader(), []*plan.Config{known.Config})[0]
	if r.Err != nil && known.Running != nil {
		return known.Running, nil
	}
	return r.Revision, r.Err
}

// CopiesByPid returns the number of the copy for each live process of the services that have "replicas".
func (m *Manager) CopiesByPid() map[int]int {
	numbers := make(map[*process.Process]int)
	m.mu.RLock()
	for id, c := range m.children {
		if number := m.core.NumberOf(id); number != nil {
			numbers[c.process] = *number
		}
	}
	m.mu.RUnlock()
	if len(numbers) == 0 {
		return nil
	}
	byPid := make(map[int]int)
	for root, pids := range process.DescendantsOf(slices.Collect(maps.Keys(numbers))...) {
		for _, pid := range pids {
			byPid[pid] = numbers[root]
		}
	}
	return byPid
}

// CheckFailed applies a check's failure action to one process of a service, identified by its
// generation. If a newer process has replaced that one, nothing happens.
func (m *Manager) CheckFailed(failure checkrules.Failure) { m.post(supervise.CheckFailed(failure)) }

// SetPending tells a service's trial whether a check has yet to pass.
func (m *Manager) SetPending(news checkrules.SetPending) { m.post(supervise.CheckPending(news)) }

// SetFailing tells the core whether a copy fails a check.
func (m *Manager) SetFailing(news checkrules.SetFailing) { m.post(supervise.CheckFailing(news)) }

// SetUnproven tells the core whether a check's changed definition has yet to pass.
func (m *Manager) SetUnproven(check string, trial checkrules.SavedTrial) {
	m.post(supervise.CheckUnproven{Check: check, Trial: trial})
}

// Signal sends a signal, given by name, to the main process of each service, or of each of its copies. A failure for
// one service does not keep the others from getting the signal.
func (m *Manager) Signal(name string, services []string) error {
	var failures []string
	for _, service := range services {
		if err := m.signal(name, service); err != nil {
			failures = append(failures, fmt.Sprintf("cannot send signal to %q: %v", service, err))
		}
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}

func (m *Manager) signal(name, service string) error {
	m.mu.RLock()
	var children []*child
	var revision *plan.Revision
	for _, id := range m.core.Serving(service) {
		children = append(children, m.children[id])
		revision = m.core.RevisionOf(id)
	}
	m.mu.RUnlock()
	sig := unix.SignalNum(name)
	switch {
	case sig == 0:
		return fmt.Errorf("invalid signal name %q", name)
	case len(children) == 0:
		return errors.New("service is not running")
	case (sig == unix.SIGHUP || sig == revision.ReloadSignal) && m.filesHaveOtherPorts(revision):
		// A server that read those files would leave its own private port, and take that of its successor.
		return errors.New("it is being replaced, and its declared files have the new process's private port; " +
			`try again in a moment, or use "pebble reload", which waits`)
	default:
		// Record the signal before sending it, so that an exit which it causes is recorded after
		// it.
		m.outbox.send([]supervise.Effect{supervise.Signalled(service, sig)}, nil)
		var firstErr error
		for _, c := range children {
			firstErr = cmp.Or(firstErr, c.signalMain(sig))
		}
		return firstErr
	}
}

// BarStarts prevents all further starts of services, and cuts short the requests that are under
// way.
func (m *Manager) BarStarts() { m.postAndWait(supervise.BarStarts{}) }

// Shutdown stops every service, in the reverse of their start order, and returns when the manager
// has nothing left running. BarStarts must be called first.
func (m *Manager) Shutdown(reason string) {
	if change, _ := m.request(supervise.Shutdown{Reason: reason}); change != nil {
		<-change.Done()
	}
	m.tomb.Kill(nil)
	// The loop never returns an error.
	_ = m.tomb.Wait()
	defer time.AfterFunc(socketCloseWait, m.endCleanup).Stop()
	m.socketWatch.close()
	m.spawns.flush()
	m.running.Wait()
	m.outbox.flush()
	m.traffic.closeAll()
	m.sockets.Close(m.cleanupContext)
	for _, c := range m.children {
		c.release()
	}
}
