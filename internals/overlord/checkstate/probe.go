package checkstate

// This file makes one probe of any kind, and words its error. It changes no state.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// These limit how much of a reply's body, or of a command's output, goes into an error.
const (
	detailBytes = 512
	detailLines = 5
)

var errNoMainPid = errors.New("there is no $MAINPID, as the service is not running")

// target is the processes that a probe is about.
type target struct {
	// live names the services that name the check, and have a live process.
	live []string
	// answered names those under whose present config the check has passed.
	answered []string
	// privatePorts has the private ports of those that are behind the proxy.
	privatePorts []*plan.PrivatePorts
	// replica is the number of the copy that is probed, and mainPid is what an exec probe gets as MAINPID, or 0.
	replica, mainPid int
	// context, if not nil, takes the place of what its service runs or would run, for "service-context".
	context *plan.Revision
}

func targetOf(c *checkrules.Check) target {
	return target{live: c.LiveServices(), answered: c.PassedFor(), privatePorts: c.PrivatePorts(), mainPid: c.MainPid()}
}

// with returns the target with one process in the place of any other of its service.
func (t target) with(process checkrules.Service) target {
	isOfService := func(ports *plan.PrivatePorts) bool { return ports.Service == process.Name }
	t.privatePorts = slices.DeleteFunc(slices.Clone(t.privatePorts), isOfService)
	if process.PrivatePorts != nil {
		t.privatePorts = append(t.privatePorts, process.PrivatePorts)
	}
	t.replica = process.Replica
	t.mainPid = process.MainPid
	return t
}

// withStarting is with for a process that the check may not have heard of yet.
func (t target) withStarting(process *plan.Revision, pid int) target {
	return t.with(checkrules.Service{
		Name: process.Name, Replica: process.Replica(), PrivatePorts: process.PrivatePorts(), MainPid: pid,
	})
}

// probeAll probes a check as it is: once, or once for each copy that is probed alone. The error is nil if any probe
// has passed.
func (m *Manager) probeAll(ctx context.Context, c *checkrules.Check) ([]checkrules.CopyProbe, error) {
	at, targets := targetOf(c), c.Targets()
	if len(targets) == 0 {
		return nil, m.probe(ctx, c.Config(), at)
	}
	// The ports that a service listens on are those of all its copies, and would not explain the refusal of one.
	at.live = nil
	results := make([]checkrules.CopyProbe, len(targets))
	var probes sync.WaitGroup
	for i, target := range targets {
		probes.Go(func() {
			results[i] = checkrules.CopyProbe{Target: target, Err: m.probe(ctx, target.Config, at.with(target.Service))}
		})
	}
	probes.Wait()
	return results, checkrules.Sum(results)
}

// probe makes one probe of a check. If the connection is refused, the error also says where the services
// that name the check do listen.
func (m *Manager) probe(ctx context.Context, config *plan.CheckConfig, at target) error {
	config = config.At(at.replica, at.privatePorts)
	err := m.attempt(ctx, config, at)
	isAboutOtherService := slices.ContainsFunc(config.Uses, func(s string) bool { return !slices.Contains(at.live, s) })
	if !isRefusalAt(err, config.Endpoint) || isAboutOtherService {
		return err
	}
	var findings []finding
	for _, service := range at.live {
		if len(findings) == checkrules.MaxNamed {
			break
		}
		predicate := m.opts.Diagnose(service, config.Endpoint, slices.Contains(at.answered, service))
		if predicate != "" {
			findings = append(findings, finding{service, predicate})
		}
	}
	if len(findings) == 0 {
		return err
	}
	return &diagnosedError{err, findings}
}

// isRefusalAt reports whether an error is a refused connection to an endpoint's port. After a redirect it may be to
// another.
func isRefusalAt(err error, endpoint string) bool {
	failure, isOfNetwork := errors.AsType[*net.OpError](err)
	if !isOfNetwork || !errors.Is(err, syscall.ECONNREFUSED) {
		return false
	}
	address, isTCP := failure.Addr.(*net.TCPAddr)
	return isTCP && strings.HasSuffix(endpoint, ":"+strconv.Itoa(address.Port))
}

// attempt runs the probe of the check's kind, under the check's timeout.
func (m *Manager) attempt(ctx context.Context, p *plan.CheckConfig, at target) (err error) {
	deadline := time.Now().Add(p.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch p.Kind {
	case plan.TCPProbe:
		err = Connect(ctx, p.Endpoint)
	case plan.HTTPProbe:
		err = get(ctx, p.HTTP)
	case plan.ExecProbe:
		err = m.exec(ctx, p.Exec, at)
	}
	// A bad HTTP status is reported as such, even if reading the reply's body then used up the time.
	if err == nil || errors.Is(err, errStatus) || time.Now().Before(deadline) {
		return err
	}
	cause := causeOfTimeout(err)
	if cause != nil {
		return fmt.Errorf("check timed out after %s: %w", p.Timeout, cause)
	}
	return fmt.Errorf("check timed out after %s", p.Timeout)
}

// causeOfTimeout returns the part of a timed-out probe's error that explains the delay, such as a hung file
// system or a process that could not be ended. It returns nil if the error says only that time ran out.
func causeOfTimeout(err error) error {
	if hung, ok := errors.AsType[*pathguard.HungError](err); ok {
		return hung
	}
	if survivor, ok := errors.AsType[*process.SurvivorError](err); ok {
		return survivor
	}
	if refusal, ok := errors.AsType[*process.RefusedError](err); ok {
		return refusal
	}
	return nil
}

// exec runs the command of an "exec" check. If the command fails, the error ends with its last lines of
// output.
func (m *Manager) exec(ctx context.Context, command *plan.Command, at target) error {
	argv, vars := command.Argv, make(map[string]string)
	switch {
	case at.mainPid != 0:
		argv, vars = process.WithMainPid(argv, at.mainPid)
	case command.UsesMainPid:
		return errNoMainPid
	}
	if command.Context != "" {
		service, err := m.contextOf(command.Context, at)
		if err != nil {
			return err
		}
		maps.Copy(vars, service.EnvironmentAt(at.replica, at.privatePorts))
	}
	maps.Copy(vars, command.Env)
	process.SetPWD(vars, command.WorkingDir, vars)
	user, err := command.Account.Resolve()
	if err != nil {
		return err
	}
	spec := process.Spec{Argv: argv, Env: process.Environ(vars), Dir: command.WorkingDir, Account: user}
	exit, output, err := m.opts.Reaper.Run(ctx, spec, detailBytes)
	if err != nil {
		return err
	}
	if exit.Code == 0 {
		return nil
	}
	lines := splitLines(output)
	return withDetail(fmt.Errorf("exit status %d", exit.Code), lines[max(0, len(lines)-detailLines):])
}

func (m *Manager) contextOf(service string, at target) (*plan.Revision, error) {
	if at.context != nil && at.context.Name == service {
		return at.context, nil
	}
	return m.opts.Services.Context(service, at.replica)
}

func splitLines(text string) []string {
	return strings.Split(strings.ReplaceAll(strings.TrimSpace(text), "\r\n", "\n"), "\n")
}

// withDetail appends lines of a reply or of a command's output to an error, if there are any.
func withDetail(err error, lines []string) error {
	detail := strings.Join(lines, "\n")
	if detail != "" {
		return fmt.Errorf("%w; %s", err, detail)
	}
	return err
}
