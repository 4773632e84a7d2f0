package plan

import (
	"cmp"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/account"
)

// This file resolves a merged Check into a CheckConfig. A probe is one attempt of a check.

// The defaults of a check.
const (
	defaultPeriod    = 10 * time.Second
	defaultTimeout   = 3 * time.Second
	defaultThreshold = 3
	defaultHost      = "localhost"
)

// ProbeKind is how a check probes. Its text appears in the summaries of changes.
type ProbeKind string

// The kinds of probe.
const (
	HTTPProbe ProbeKind = "HTTP"
	TCPProbe  ProbeKind = "TCP"
	ExecProbe ProbeKind = "exec"
)

// CheckConfig is a check as the plan has it, with its references resolved and its
// defaults applied.
type CheckConfig struct {
	Name        string
	Enabled     bool
	Level       Level
	Period      time.Duration
	Timeout     time.Duration
	StartPeriod time.Duration
	Threshold   int

	Kind ProbeKind
	// Endpoint is the host and port that a TCP or HTTP probe connects to.
	Endpoint string
	HTTP     *HTTPCheck
	Exec     *Command

	// Entry is the definition as it was written.
	Entry *Check
	// Uses has the sorted names of the services whose ports or context the definition refers to.
	Uses []string

	// private is nil unless the definition refers to a private port or to ${replica}. The other fields then have the
	// public port, and the number 0.
	private *privateProbe
}

// Command is the program that an exec probe runs, with its user and environment.
type Command struct {
	Argv       []string
	Account    account.Spec
	WorkingDir string
	// Env is laid over the environment of the service that Context names, which is the check's
	// "service-context".
	Env     map[string]string
	Context string
	// UsesMainPid means that the command names the variable MAINPID, and that exactly one service names the check.
	UsesMainPid bool

	// contextEnv is the environment of the Context service. It is kept only so that a change to that
	// environment makes the check's config differ.
	contextEnv map[string]string
}

// SameAs reports whether two check configs probe alike. They may differ in whether they start by themselves.
func (p *CheckConfig) SameAs(other *CheckConfig) bool {
	alike := *other
	alike.Enabled = p.Enabled
	alike.Entry = p.Entry
	alike.Uses = p.Uses
	return reflect.DeepEqual(*p, alike)
}

// resolveCheck turns a merged check into the CheckConfig that the managers read, and records any faults in r.
// owners are the services that name the check, in which a reference such as ${ports.http} is looked up first.
func (r *resolver) resolveCheck(name string, c *Check, owners []string) *CheckConfig {
	r.resolving = ""
	r.hasReplicas = slices.ContainsFunc(owners, func(owner string) bool {
		// A process becomes a copy as soon as the plan gives its service the key.
		return r.service(owner).hasReplicas() || r.plan.Services[owner].hasReplicas()
	})
	p := r.resolveProbe(name, c, owners)
	p.private = r.resolvePrivateProbe(name, c, owners)
	return p
}

// resolveProbe is the part of resolveCheck that is done for the public ports, and again for any private ones.
func (r *resolver) resolveProbe(name string, c *Check, owners []string) *CheckConfig {
	at := place{section: checks, name: name}
	p := &CheckConfig{
		Name:        name,
		Entry:       c,
		Enabled:     c.Startup != Disabled,
		Level:       c.Level,
		Period:      orDefault(c.Period, defaultPeriod),
		StartPeriod: orDefault(c.StartPeriod, 0),
		Threshold:   max(cmp.Or(c.Threshold, defaultThreshold), 1),
	}
	p.Timeout = min(orDefault(c.Timeout, defaultTimeout), p.Period)

	switch {
	case countTrue(c.HTTP != nil, c.TCP != nil, c.Exec != nil) != 1:
		r.fault(at, `must have exactly one of "http", "tcp" and "exec" (changing its kind takes "override: replace")`)
	case c.HTTP != nil:
		p.Kind = HTTPProbe
		p.HTTP = r.resolveHTTP(at.child("http"), c.HTTP, owners)
		p.Endpoint = urlEndpoint(p.HTTP.URL)
	case c.TCP != nil:
		p.Kind = TCPProbe
		p.Endpoint = r.resolveTCP(at.child("tcp"), c.TCP, owners)
	default:
		p.Kind = ExecProbe
		p.Exec = r.resolveExec(at.child("exec"), c.Exec, owners)
	}
	p.Uses = r.takeUses()
	return p
}

func (r *resolver) resolveHTTP(at place, c *HTTPCheck, owners []string) *HTTPCheck {
	if c.URL == "" {
		r.fault(at, `needs a "url"`)
	}
	faults := len(r.errs)
	address := r.expandForProcess(at.child("url"), c.URL, owners)
	if address != c.URL && len(r.errs) == faults && urlEndpoint(address) == "" {
		r.fault(at.child("url"), "is no URL once its ports are filled in (a range cannot stand for one port)")
	}
	return &HTTPCheck{address, r.expandValues(at.child("headers"), c.Headers, owners), c.Trust}
}

// urlEndpoint returns the "HOST:PORT" that a URL connects to, or "" for a URL with no host. Such a URL is not
// refused: as upstream Pebble does, we accept the layer and let the probe fail.
func urlEndpoint(text string) string {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return ""
	}
	port := cmp.Or(portNumber(u.Port()), 80)
	if u.Port() == "" && u.Scheme == "https" {
		port = 443
	}
	return endpoint(cmp.Or(u.Hostname(), defaultHost), strconv.Itoa(port))
}

// resolveTCP returns the "HOST:PORT" that a TCP check connects to.
func (r *resolver) resolveTCP(at place, c *TCPCheck, owners []string) string {
	if c.Port == "" {
		r.fault(at, `needs a "port"`)
		return ""
	}
	if c.Port.isByReplica() {
		return r.resolvePortByReplica(at.child("port"), c)
	}
	port := r.singlePort(at.child("port"), c.Port, owners)
	if port.Protocol == UDP {
		r.fault(at.child("port"), "refers to the UDP port %s, which a TCP check cannot reach", port)
	}
	return endpoint(cmp.Or(c.Host, port.DialHost()), port.Numbers())
}

func endpoint(host, port string) string { return net.JoinHostPort(strings.ToLower(host), port) }

// resolveExec resolves an exec check. With "service-context", the check inherits that service's environment,
// user and working directory.
func (r *resolver) resolveExec(at place, c *ExecCheck, owners []string) *Command {
	if c.Command == "" {
		r.fault(at, `needs a "command"`)
	}
	command := &Command{
		Account:     c.Account,
		WorkingDir:  r.expandReplica(at, c.WorkingDir),
		Context:     c.ServiceContext,
		UsesMainPid: len(owners) == 1 && c.Command.namesMainPid(),
	}
	if service := r.service(c.ServiceContext); service != nil {
		r.uses = append(r.uses, c.ServiceContext)
		inherited := &Config{Name: c.ServiceContext}
		r.resolveContext(service, inherited)
		command.contextEnv = inherited.Env
		command.Account = c.Account.Over(inherited.Account)
		command.WorkingDir = cmp.Or(command.WorkingDir, r.baseDir(c.ServiceContext, service))
		if command.WorkingDir == "" && service.WorkingDir != "" && service.readsVariables() {
			r.fault(at, `needs a "working-dir" of its own, as env files may change that of service %q`,
				c.ServiceContext)
		}
		owners = []string{c.ServiceContext}
	} else if c.ServiceContext != "" {
		mustExist(r, at.child("service-context"), "service", c.ServiceContext, r.plan.Services)
	}
	command.Argv = r.expandCommand(at.child("command"), c.Command, owners)
	command.Env = r.expandValues(at.child("environment"), c.Environment, owners)
	return command
}

// withShownDefaults returns the check as the plan prints it: with the default threshold if it has none, and
// with its timeout cut to its period.
func (c *Check) withShownDefaults() *Check {
	if c == nil {
		return nil
	}
	done := *c
	done.Threshold = cmp.Or(c.Threshold, defaultThreshold)
	period := orDefault(c.Period, defaultPeriod)
	if c.Timeout != nil && *c.Timeout > period {
		done.Timeout = &period
	}
	return &done
}
