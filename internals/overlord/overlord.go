// Package overlord builds the managers, connects them, and starts and stops
// them in order. No manager imports another: where one needs another, it names
// a small interface, and this package fills it.
package overlord

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/overlord/cmdstate"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/overlord/logstate"
	"github.com/pebble/pebble/internals/overlord/notifystate"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/overlord/portstate"
	"github.com/pebble/pebble/internals/overlord/servstate"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/overlord/watchstate"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/servicelog"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/version"
)

const (
	stateFile = ".pebble.journal"
	// orphanGrace is how long an orphan has between SIGTERM and SIGKILL at shutdown.
	orphanGrace = 2 * time.Second
)

// Options configure an Overlord.
type Options struct {
	Dir                      string
	Args                     []plan.ServiceArgs
	Identities               map[string]*client.Identity
	NoPersist, PersistLayers bool
	Log                      *logger.Logger
	// Echo gets a copy of the services' output, unless it is nil.
	Echo io.Writer
	// End is called when an action asks the daemon to exit. It must not block.
	End func(servstate.Ending)
}

// Overlord is the whole supervisor, less its API.
type Overlord struct {
	State      *state.State
	Plans      *planstate.Manager
	Services   *servstate.Manager
	Checks     *checkstate.Manager
	Commands   *cmdstate.Manager
	Identities *identstate.Manager
	Ports      *portstate.Manager
	Logs       *servicelog.Hub

	log        *logger.Logger
	store      *store.Store
	reaper     *process.Reaper
	groups     *groupRecord
	files      *watchstate.Manager
	forwarding *logstate.Manager
	notifier   *notifystate.Manager
}

// New loads the state and the layers, and starts the checks. It starts no service.
func New(opts Options) (*Overlord, error) {
	o := &Overlord{log: opts.Log}
	if err := o.load(opts); err != nil {
		o.Close()
		return nil, err
	}
	o.Logs = servicelog.NewHub(opts.Echo)
	o.Ports = portstate.New()
	o.Commands = cmdstate.New(o.reaper, o.State, o.log)
	o.notifier = notifystate.New(o.State.Raise, o.Ports.List)
	o.forwarding = logstate.New(o.Logs, o.log, "pebble/"+version.String(), func(target string, err error) {
		o.State.Report(client.ReasonLogTarget, target, err)
	})
	o.files = watchstate.New(watchstate.Options{
		Changed: func(service string) { o.Services.ConfigMayHaveChanged(service) },
		Report:  func(service string, err error) { o.Report(client.ReasonService, service, err) },
		Warn:    o.warn,
	})
	o.Services = servstate.New(servstate.Options{
		Reaper:  o.reaper,
		Logs:    o.Logs,
		State:   o.State,
		Log:     o.log,
		Files:   o.files,
		Prober:  prober{o},
		Cleared: o.groups.takeOver(o.State, o.log),
		Observe: o.serviceChanged,
		End:     opts.End,
	})
	o.Checks = checkstate.New(checkstate.Options{
		Reaper:   o.reaper,
		State:    o.State,
		Log:      o.log,
		Services: o.Services,
		Diagnose: o.Ports.Diagnose,
	})
	o.Plans.Listen(func(p *plan.Plan) {
		o.files.PlanChanged(p)
		o.notifier.PlanChanged(p)
		o.Services.PlanChanged(p)
		o.Checks.PlanChanged(p)
		o.forwarding.PlanChanged(p)
	})
	return o, nil
}

// load does all that can fail. The layers come first: if they are refused,
// nothing has been written.
func (o *Overlord) load(opts Options) error {
	path := filepath.Join(opts.Dir, stateFile)
	if opts.NoPersist {
		path = ""
	}
	o.store = store.Open(path)
	planOpts := planstate.Options{Dir: opts.Dir, Args: opts.Args, Log: o.log}
	if opts.PersistLayers {
		planOpts.Store = o.store
	}
	var skippedLayers, err error
	if o.Plans, skippedLayers, err = planstate.New(planOpts); err != nil {
		return err
	}
	if o.reaper, err = process.NewReaper(); err != nil {
		return err
	}
	var inherited *state.Inheritance
	var importErr error
	if !opts.NoPersist && o.store.Fresh() {
		inherited, importErr = readUpstreamState(opts.Dir)
	}
	o.groups = loadGroupRecord(o.store)
	o.Identities = identstate.New(o.store)
	o.State = state.New(o.store, inherited)
	if inherited != nil {
		o.Identities.Adopt(inherited.Records)
		o.log.Printf("Imported the identities and custom notices of %q.", upstreamStateFile)
	}
	for _, err := range []error{o.store.Damage(), importErr, skippedLayers} {
		if err != nil {
			o.warn(err.Error())
		}
	}
	o.store.OnHealth(func(err error) {
		if err != nil {
			err = fmt.Errorf("identities, notices, changes and history are not being saved: %w", err)
		}
		o.Report(client.ReasonDaemon, "state", err)
	})
	return o.seedIdentities(opts.Identities)
}

// seedIdentities applies --identities. The audit log puts the changes down to
// whoever started the daemon.
func (o *Overlord) seedIdentities(identities map[string]*client.Identity) error {
	if len(identities) == 0 {
		return nil
	}
	events, err := o.Identities.Seed(identities)
	if err != nil {
		return fmt.Errorf("cannot apply --identities: %w", err)
	}
	for _, event := range events {
		o.log.Audit(logger.Warn, fmt.Sprintf("%s:%d,%s", event.Kind, os.Getuid(), event.Detail()), fmt.Sprintf("Changing identity %q for --identities", event.Name))
	}
	return nil
}

func (o *Overlord) warn(message string) {
	o.log.Printf("Warning: %s", message)
	o.State.Warn(message)
}

// Report records a failure that no request is waiting for, or with nil its end.
func (o *Overlord) Report(kind client.ReasonKind, name string, err error) {
	if o.State.Report(kind, name, err) && err != nil {
		o.log.Printf("Warning: %v", err)
	}
}

// serviceChanged passes news of a service to each manager that follows services.
func (o *Overlord) serviceChanged(before, after servstate.View) {
	if after.Group != before.Group {
		o.groups.update(after.Name, after.Group, after.Config)
		o.Ports.GroupChanged(after.Name, after.Group)
	}
	o.Checks.ServiceChanged(after.Name, checkstate.Service{
		Generation:       after.Generation,
		StartedAt:        after.StartedAt,
		Reload:           after.Reload,
		Fresh:            after.Fresh,
		RestartedBy:      after.RestartedBy,
		Alive:            after.Alive,
		AwaitingReady:    after.AwaitingReady,
		Restartable:      after.Restartable,
		StoppedOnRequest: after.StoppedOnRequest,
	})
	o.notifier.ServiceChanged(after.Name, notifystate.Service{
		Generation: after.Generation,
		Deliberate: after.Fresh || before.Exit == nil && after.RestartedBy == "",
		Alive:      after.Alive,
		Ready:      after.Ready,
		Exit:       after.Exit,
	})
}

// prober tests the readiness of services.
type prober struct{ *Overlord }

func (p prober) Passes(ctx context.Context, check string) error { return p.Checks.Passes(ctx, check) }

func (p prober) Listens(ctx context.Context, service string, port plan.Port) error {
	if port.Protocol == plan.UDP {
		return p.Ports.Bound(port)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	address := net.JoinHostPort(port.DialHost(), port.Numbers())
	err := checkstate.Connect(ctx, address)
	if err != nil {
		if finding := p.Ports.Diagnose(service, address); finding != "" {
			return errors.New(finding)
		}
	}
	return err
}

// Autostart starts the enabled services, and closes done when that has ended.
// Nobody waits for this request, so a failure becomes a warning.
func (o *Overlord) Autostart(done chan<- struct{}) {
	change, err := o.Services.Autostart("the daemon started")
	if err != nil {
		o.log.Printf("Cannot start default services: %v", err)
		close(done)
		return
	}
	go func() {
		defer close(done)
		<-change.Done()
		o.log.Printf("Started default services with change %s.", change.ID())
		o.Services.WarnIfFailed(change)
	}()
}

// Replan brings the services to the plan, and starts the enabled checks.
func (o *Overlord) Replan() (*state.Change, error) {
	change, err := o.Services.Replan()
	if err == nil {
		o.Checks.StartEnabled()
	}
	return change, err
}

// ServiceInfos describes the named services, or all, and notes their down checks.
func (o *Overlord) ServiceInfos(names []string) []client.ServiceInfo {
	services := o.Services.Services(names)
	infos := make([]client.ServiceInfo, len(services))
	for i, service := range services {
		infos[i] = service.ServiceInfo
		for _, check := range o.Checks.DownFor(service.Name) {
			note := fmt.Sprintf("check %s failed", check)
			if !slices.ContainsFunc(service.Notes, func(other string) bool { return strings.HasSuffix(other, note) }) {
				infos[i].Notes = append(infos[i].Notes, note)
			}
		}
	}
	return infos
}

// Shutdown ends all work, in order. Checks go first, or a service that is
// merely stopping would be reported as failing.
func (o *Overlord) Shutdown(reason string) {
	o.Services.Refuse()
	o.groups.stopTakingOver()
	o.notifier.Close()
	o.Checks.Close()
	o.Services.Shutdown(reason)
	o.Commands.Stop()
	o.files.Close()
	if killed := o.reaper.EndOrphans(orphanGrace); killed > 0 {
		o.log.Printf("Killed %d orphaned processes that outlasted SIGTERM.", killed)
	}
	o.Logs.Close()
	o.forwarding.Stop()
}

// Close saves what is left to save. No request may come after it.
func (o *Overlord) Close() {
	if o.State != nil {
		o.groups.close()
		o.State.Close()
	}
	if err := o.store.Close(); err != nil {
		o.log.Printf("Cannot save the state: %v", err)
	}
	if o.reaper != nil {
		o.reaper.Close()
	}
}
