// Package servstate runs services. It is the loop around supervise.Core, which
// makes every decision: one goroutine feeds the core its inputs, and hands each
// effect to something that may block (loop.go). Those report back as inputs.
//
//	child.go      forks a process, and tells of its end
//	readiness.go  polls a ready check or port
//	commands.go   runs preflights, reload-commands and stop-commands
//	reader.go     reads files
//	sockets.go    opens held sockets ahead of a spawn
//	socketwatch.go  mends held sockets, and sees whether clients are served
//	spawnqueue.go   keeps forks and sockets in order, and a hung path from holding them all up
//	outbox.go     tells the log, the state and other managers, in order
package servstate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"gopkg.in/tomb.v2"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/sockets"
	"github.com/pebble/pebble/internals/supervise"
)

// socketCloseWait is how long a shutdown waits for the files of sockets to be removed.
const socketCloseWait = time.Second

// Files gives the effective configs of services that have files.
type Files interface {
	// NewReader returns a function that reads them afresh, and reads shared files once.
	NewReader() func(*plan.Config) (*plan.Effective, error)
	// Cached goes by the last reading. Before the first it returns nil, nil.
	Cached(*plan.Config) (*plan.Effective, error)
}

// Prober looks at services from outside.
type Prober interface {
	// Passes and Listens test readiness, and return nil for ready.
	Passes(ctx context.Context, check string) error
	Listens(ctx context.Context, service string, port plan.Port) error
	// PortHolders names the services that have a port open, or may have.
	PortHolders() map[string]bool
	// MayHold reports whether one of the services has a port open, or may have.
	MayHold(services []string, port plan.Port) bool
}

// Options are what a Manager works with.
type Options struct {
	// Dir is $PEBBLE, the first choice of a place for notify sockets.
	Dir    string
	Reaper *process.Reaper
	Logs   *servicelog.Hub
	State  *state.State
	Log    *logger.Logger
	Files  Files
	Prober Prober
	// DownChecks names the checks that are down and bound to a service.
	DownChecks func(service string) []string
	// KilledForMemory, if not nil, is asked about each SIGKILL that the daemon did not send.
	KilledForMemory func() bool
	// Cleared is closed once an earlier daemon's processes are gone. No
	// service starts before then.
	Cleared <-chan struct{}

	// These three are called one at a time, in the order of events.
	ServiceChanged func(before, after supervise.View)
	GroupChanged   func(supervise.GroupChanged)
	// End is called when an action asks the daemon to exit. It must not block.
	End func(supervise.Ending)
}

// Manager runs the plan's services.
type Manager struct {
	opts  Options
	tomb  tomb.Tomb
	inbox inbox

	// mu lets others read the core and the children between the loop's steps.
	mu       sync.RWMutex
	core     *supervise.Core
	children map[supervise.ProcessID]*child

	// commands are the spawns and the commands under way. Only the loop uses the map.
	commands map[supervise.WorkID]context.CancelFunc
	running  sync.WaitGroup

	// A fork may take long, and must not delay a signal.
	spawns  spawnQueue
	signals worker
	reader  reader
	outbox  outbox

	sockets     sockets.Table
	socketWatch socketWatch
	// socketContext bounds the upkeep of sockets. It ends a little after the last service
	// has stopped, so that a path which hangs does not hold up the daemon's exit.
	socketContext context.Context
	endSocketWork context.CancelFunc

	// planMu keeps cached readings in order on their way to the core.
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
		plan:     new(plan.Plan),
	}
	m.outbox = newOutbox(m)
	m.reader.manager = m
	m.socketWatch = socketWatch{manager: m, services: make(map[string]*watchedService)}
	m.socketContext, m.endSocketWork = context.WithCancel(context.Background())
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

// PlanChanged adopts a plan. It starts and stops nothing.
func (m *Manager) PlanChanged(p *plan.Plan) {
	m.planMu.Lock()
	defer m.planMu.Unlock()
	var changed []*plan.Config
	for _, name := range p.ChangedSince(m.plan) {
		if config := p.Configs[name]; config != nil && config.HasFiles() {
			changed = append(changed, config)
		}
	}
	m.plan = p
	m.postAndWait(supervise.PlanChanged{Plan: p, Readings: m.cached(changed)})
}

// ConfigMayHaveChanged says that a service's files have changed, and settled. It does not block.
func (m *Manager) ConfigMayHaveChanged(name string) {
	m.planMu.Lock()
	defer m.planMu.Unlock()
	if config := m.plan.Configs[name]; config != nil {
		m.post(supervise.FilesChanged{Readings: m.cached([]*plan.Config{config}), Settled: true})
	}
}

// Request asks for an action on services, and returns the change that follows it.
func (m *Manager) Request(action client.ServiceAction, names []string) (*state.Change, error) {
	return m.request(supervise.Request{Action: action, Names: names})
}

// Autostart starts the enabled services as the daemon starts. Nobody waits for
// that, so a failure becomes a warning.
func (m *Manager) Autostart() (*state.Change, error) {
	return m.request(supervise.Request{Action: client.ServiceActionAutostart, AtBoot: true})
}

// request returns once the change has the tasks that are known at once.
func (m *Manager) request(in supervise.Input) (*state.Change, error) {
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

// Preview returns what a replan would do if p were the plan. It runs no preflight.
func (m *Manager) Preview(p *plan.Plan) ([]client.PreviewStep, error) {
	readings := m.read(m.opts.Files.NewReader(), supervise.ToRead(p))
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Preview(p, readings)
}

// Services describes the named services, or all, by name.
func (m *Manager) Services(names []string) []supervise.Info {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.core.Services(time.Now(), names, m.opts.DownChecks)
}

// Reasons says, for each service that is not as planned, what is wrong and what happens next.
func (m *Manager) Reasons() []client.StatusReason {
	m.socketWatch.lookAtAll()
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

// Context returns what a service lends to a command that runs in its context.
// While an env file is broken that is what its process has, or an exec check
// would fail, and end a process that could not be started again. So it is for a
// service whose "update" may leave an old config running.
func (m *Manager) Context(name string) (*plan.Effective, error) {
	m.mu.RLock()
	config, want := m.core.Planned(name)
	_, running := m.core.Serving(name)
	m.mu.RUnlock()
	switch {
	case config == nil:
		return nil, fmt.Errorf("context service %q not found", name)
	case running != nil && config.Update.MayRunOldConfig():
		return running, nil
	case want != nil:
		return want, nil
	}
	r := m.read(m.opts.Files.NewReader(), []*plan.Config{config})[0]
	if r.Err != nil && running != nil {
		return running, nil
	}
	return r.Effective, r.Err
}

// CheckFailed takes a check's action on one process of a service. If another
// has taken its place, nothing happens.
func (m *Manager) CheckFailed(failure supervise.CheckFailed) { m.post(failure) }

// Signal sends a signal, by its name, to the leader of each service. One that
// fails does not keep the others from getting it.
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
	id, _ := m.core.Serving(service)
	c := m.children[id]
	m.mu.RUnlock()
	switch sig := unix.SignalNum(name); {
	case sig == 0:
		return fmt.Errorf("invalid signal name %q", name)
	case c == nil:
		return errors.New("service is not running")
	default:
		// The entry goes first, as the exit that it may cause must not come before it.
		m.outbox.send([]supervise.Effect{supervise.Signalled(service, sig)}, nil)
		return c.signalMain(sig)
	}
}

// BarStarts bars all further starts, and cuts short the requests under way.
func (m *Manager) BarStarts() { m.postAndWait(supervise.BarStarts{}) }

// Shutdown follows BarStarts. It stops every service in reverse order, and returns
// when the manager has nothing left running.
func (m *Manager) Shutdown(reason string) {
	if change, _ := m.request(supervise.Shutdown{Reason: reason}); change != nil {
		<-change.Done()
	}
	m.tomb.Kill(nil)
	_ = m.tomb.Wait() // the loop does not fail
	defer time.AfterFunc(socketCloseWait, m.endSocketWork).Stop()
	m.socketWatch.close()
	m.spawns.flush()
	m.running.Wait()
	m.outbox.flush()
	m.sockets.Close(m.socketContext)
	for _, c := range m.children {
		c.release()
	}
}
