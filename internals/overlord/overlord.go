// Package overlord builds the managers, connects them, and starts and stops
// them in order. No manager imports another: a manager that needs another declares
// a small interface, and this package supplies the implementation.
package overlord

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/cgroup"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/overlord/cmdstate"
	"github.com/pebble/pebble/internals/overlord/filestate"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/overlord/logstate"
	"github.com/pebble/pebble/internals/overlord/notifystate"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/overlord/portstate"
	"github.com/pebble/pebble/internals/overlord/procstate"
	"github.com/pebble/pebble/internals/overlord/servstate"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/overlord/watchstate"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/supervise"
	"github.com/pebble/pebble/internals/version"
)

// orphanGrace is how long an orphaned process has between SIGTERM and SIGKILL at shutdown.
const orphanGrace = 2 * time.Second

// These are where cgroups are mounted, and the file that lists the daemon's own.
const (
	cgroupRoot       = "/sys/fs/cgroup"
	cgroupMembership = "/proc/self/cgroup"
)

// Options configure an Overlord.
type Options struct {
	// Dir is the daemon's directory, $PEBBLE.
	Dir string
	// Files, if there are any, are read in place of the layers directory.
	Files []string
	// Args and Identities are the values of the --args and --identities flags.
	Args       []plan.ServiceArgs
	Identities map[string]*client.Identity
	// NoPersist keeps all state in memory, so that none is read from or written to the state file.
	NoPersist bool
	// RecordGroups is for use with NoPersist. It keeps the services' process groups in a file of their own, which an
	// orderly shutdown removes, so that the next daemon can still end what a killed one has left running.
	RecordGroups bool
	// PersistLayers saves the layers that are added through the API, for the next run.
	PersistLayers bool
	Log           *logger.Logger
	// IDsAbove makes the ids of changes, tasks and notices start above this number. It is ignored if the
	// ids are imported from upstream Pebble's state file.
	IDsAbove uint64
	// Echo gets a copy of the services' output, unless it is nil.
	Echo       io.Writer
	EchoFormat servicelog.Format
	// EchoStyle, if it is not nil, makes the prefixes of that copy.
	EchoStyle *logger.TerminalStyle
	// End is called when a service's or a check's action asks the daemon to exit. It must not block.
	End func(supervise.Ending)
}

// Overlord holds all of the managers. It is the whole supervisor except for the HTTP API.
type Overlord struct {
	State      *state.State
	Plans      *planstate.Manager
	Services   *servstate.Manager
	Checks     *checkstate.Manager
	Commands   *cmdstate.Manager
	Identities *identstate.Manager
	Ports      *portstate.Manager
	Processes  *procstate.Manager
	Logs       *servicelog.Hub

	log        *logger.Logger
	store      *store.Store
	reaper     *process.Reaper
	groups     *groupRecord
	files      *watchstate.Manager
	forwarding *logstate.Manager
	notifier   *notifystate.Manager
	stopping   atomic.Bool
}

// New loads the state and the layers, and starts the checks. It starts no service.
func New(opts Options) (*Overlord, error) {
	o := &Overlord{log: opts.Log}
	err := o.load(opts)
	if err == nil {
		o.Logs, err = servicelog.NewHub(opts.Echo, opts.EchoFormat)
	}
	if err != nil {
		o.Close()
		return nil, err
	}
	if opts.EchoStyle != nil {
		o.Logs.SetEchoStyle(opts.EchoStyle)
		o.Plans.Listen(func(p *plan.Plan) { makeRoomForNames(opts.EchoStyle, p) })
	}
	o.Processes = procstate.New(o.reaper.Descendants, func() map[int]int { return o.Services.CopiesByPid() })
	o.Ports = portstate.New(o.reaper.Descendants, func() []client.PortInfo { return o.Services.ProxiedPorts() })
	o.Commands = cmdstate.New(o.reaper, o.State, o.log)
	o.notifier = notifystate.New(o.State.Raise, o.Ports.List)
	o.forwarding = logstate.New(logstate.Options{
		Hub:       o.Logs,
		Log:       o.log,
		UserAgent: "pebble/" + version.String(),
		Report:    func(target string, err error) { o.State.Report(client.ReasonLogTarget, target, err) },
		Warn:      o.State.Warn,
	})
	o.files = watchstate.New(watchstate.Options{
		Changed: func(service string) { o.Services.ConfigMayHaveChanged(service) },
		Report:  func(service string, err error) { o.Report(client.ReasonService, service, err) },
		Warn:    o.Warn,
	})
	writer := filestate.New(o.store)
	revisions := savedRevisions{warn: o.Warn}
	if opts.PersistLayers {
		revisions.store = o.store
	}
	o.Services = servstate.New(servstate.Options{
		Dir:           opts.Dir,
		Reaper:        o.reaper,
		Logs:          o.Logs,
		State:         o.State,
		Log:           o.log,
		Files:         o.files,
		Writer:        writer,
		Memory:        procstate.Memory,
		Prober:        prober{o},
		DownChecks:    func(service string) []string { return o.Checks.DownFor(service) },
		Cleared:       o.groups.endLeftovers(o.State, o.log),
		Changed:       o.servicesChanged,
		PinPorts:      o.Plans.Pin,
		SaveRevisions: revisions.save,
		GroupChanged:  o.groupChanged,
		End:           opts.End,

		KilledForMemory: cgroup.Watch(cgroupRoot, cgroupMembership).Claim,
		ProxyBudget:     proxyBudget,
	})
	// A service may be missing only because its layer could not be restored. What was kept of it then stays.
	planIsWhole := len(o.Plans.LeftOut()) == 0
	restored := revisions.load(o.Plans.Plan(), planIsWhole)
	lastGood := make([]*plan.Config, len(restored))
	for i, saved := range restored {
		lastGood[i] = saved.LastGood
	}
	o.Checks = checkstate.New(checkstate.Options{
		Reaper:   o.reaper,
		State:    o.State,
		Log:      o.log,
		Services: o.Services,
		Store:    revisions.store,
		LastGood: lastGood,
		Diagnose: o.Ports.Diagnose,
	})
	o.Plans.Listen(planstate.WarnOfZone(o.Warn))
	previous := new(plan.Plan)
	o.Plans.Listen(func(p *plan.Plan) {
		o.setLogLimits(p, previous)
		previous = p
		o.files.PlanChanged(p)
		o.notifier.PlanChanged(p)
		o.Services.PlanChanged(p)
		o.forwarding.PlanChanged(p)
	})
	for _, saved := range restored {
		o.Services.Restore(saved)
	}
	if planIsWhole {
		o.Services.RemoveFilesOfAbsent(writer.Services())
	}
	return o, nil
}

// Warn logs a warning, and records it as a notice.
func (o *Overlord) Warn(message string) {
	o.log.Printf("Warning: %s", message)
	o.State.Warn(message)
}

// Report records and logs a background failure, which is one that no request is waiting for. The failure
// shows in the status until Report is called for the same kind and name with a nil error.
func (o *Overlord) Report(kind client.ReasonKind, name string, err error) {
	if o.State.Report(kind, name, err) && err != nil {
		o.log.Printf("Warning: %v", err)
	}
}

// Autostart starts the enabled services, and closes done when that change has ended.
func (o *Overlord) Autostart(done chan<- struct{}) {
	change, err := o.Services.Autostart()
	if err != nil {
		o.log.Printf("Cannot start default services: %v", err)
		if errors.Is(err, supervise.ErrNoDefaultServices) && len(o.Plans.Plan().Services) > 0 {
			o.log.Printf(`Give a service "startup: enabled", or start it with "pebble start SERVICE".`)
		}
		close(done)
		return
	}
	go func() {
		defer close(done)
		<-change.Done()
		o.log.Printf("Started default services with change %s.", change.ID())
	}()
}

// RequestServices asks for an action on services. A replan also starts the enabled checks.
func (o *Overlord) RequestServices(action client.ServiceAction, names []string) (*state.Change, error) {
	change, err := o.Services.Request(action, names)
	if err == nil && action == client.ServiceActionReplan {
		o.Checks.StartEnabled()
	}
	return change, err
}

// ExpectShutdown makes the health and status replies say that the daemon is stopping.
func (o *Overlord) ExpectShutdown() { o.stopping.Store(true) }

// Shutdown ends all work, in order. The checks are stopped before the services, because a check would
// otherwise report a service that is merely stopping as failing.
func (o *Overlord) Shutdown(reason string) {
	o.ExpectShutdown()
	o.Services.BarStarts()
	o.groups.cancelCleanup()
	o.notifier.Close()
	o.Checks.Close()
	o.Services.Shutdown(reason)
	o.Commands.Stop()
	o.files.Close()
	killed := o.reaper.EndOrphans(orphanGrace)
	if killed > 0 {
		o.log.Printf("Killed %d orphaned processes that outlasted SIGTERM.", killed)
	}
	if err := o.Logs.Close(); err != nil {
		o.log.Printf("Warning: %v", err)
	}
	o.forwarding.Stop()
}

// Close writes any state that is still unsaved. No request may be served after Close.
func (o *Overlord) Close() {
	if o.State != nil {
		o.groups.close()
		o.State.Close()
	}
	if err := o.store.Close(); err != nil {
		o.log.Printf("Warning: %v", err)
	}
	if o.reaper != nil {
		o.reaper.Close()
	}
}
