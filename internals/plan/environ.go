package plan

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/account"
)

// This file applies the daemon's environment to services: "enabled-if" switches a service on or off, and
// "expand-env" fills in the variables in its commands, environment and ports.

// Environ is the daemon's environment, which "expand-env" and "enabled-if" draw on.
type Environ struct {
	vars map[string]string
	// Guessed is true when layers are validated outside the daemon, whose real environment may differ. An
	// unset variable is then only a warning.
	Guessed bool
	Users   Users
	// Dir is the daemon's working directory, from which a relative "working-dir" starts.
	Dir string
}

// Users looks up an account. The caller supplies the function, as this package reads no files. With a nil
// Users every account is accepted, and none has a name or a home directory.
type Users func(account.Spec) (*account.Account, error)

func (u Users) find(spec account.Spec) (*account.Account, error) {
	if u == nil {
		return nil, nil
	}
	return u(spec)
}

// NewEnviron takes "NAME=value" entries, as os.Environ gives them. Of two entries with one name, the first
// wins.
func NewEnviron(entries []string) Environ {
	vars := make(map[string]string, len(entries))
	for _, entry := range slices.Backward(entries) {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	return Environ{vars: vars}
}

// enables reports whether a service's "enabled-if", if it has one, holds.
func (e Environ) enables(s *Service) bool {
	if s.EnabledIf == "" {
		return true
	}
	value := strings.ToLower(e.vars[s.EnabledIf])
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, value)
}

// mayBeEnabled reports whether a service is enabled, provided that its "enabled-if" holds.
func (s *Service) mayBeEnabled() bool {
	if s.Startup == "" {
		return s.EnabledIf != ""
	}
	return s.Startup == Enabled
}

// expands reports whether s, which may be nil, has "expand-env: true".
func (s *Service) expands() bool { return s != nil && orDefault(s.ExpandEnv, false) }

// Launch is what a service runs, and where.
type Launch struct {
	Argv, Preflight, ReloadCommand, StopCommand []string
	WorkingDir                                  string
}

// template holds a service's commands and environment with their variables unexpanded. Under "expand-env"
// they are expanded again each time that the env files are read.
type template struct {
	Launch
	ownEnv map[string]string
	// daemon is the daemon's environment. inherited is the same, but with HOME and USER of the service's
	// user.
	daemon, inherited map[string]string
	daemonDir         string
	// replica has the variable "replica", and is nil if the service lacks "replicas".
	replica map[string]string
}

// keyError is a fault in one key of a service.
type keyError struct {
	at  place
	err error
}

func (e *keyError) Error() string { return fmt.Sprintf("%q %v", e.at.key, e.err) }

// deferFault records a fault that fails the service's start, and not its layer.
func (c *Config) deferFault(fault *keyError) {
	if len(c.deferred) < maxErrors {
		c.deferred = append(c.deferred, fault)
	}
}

// fill expands c's template, given the variables of the env files, and returns the declared environment and
// the commands. If there are faults, the results are still expanded as far as possible.
func (c *Config) fill(files map[string]string) (env map[string]string, launch Launch, faults []*keyError) {
	t := c.template
	x := expander{sources: []map[string]string{t.replica, files, t.daemon}}
	expand := func(key, text string) string {
		expanded, err := x.expand(text)
		if err != nil && len(faults) < maxErrors {
			faults = append(faults, &keyError{place{services, c.Name, key}, explainUnset(err, key, t.ownEnv)})
		}
		return expanded
	}
	words := func(key string, written []string) (expanded []string) {
		for _, word := range written {
			expanded = append(expanded, expand(key, word))
		}
		return expanded
	}
	own := make(map[string]string, len(t.ownEnv))
	for _, name := range slices.Sorted(maps.Keys(t.ownEnv)) {
		own[name] = expand("environment."+name, t.ownEnv[name])
	}
	env = union(union(c.Env, files), own)

	x.sources = []map[string]string{t.replica, env, t.inherited}
	launch.WorkingDir = expand("working-dir", t.WorkingDir)
	x.sources = []map[string]string{t.replica, env, pwdVariable(t.daemonDir, launch.WorkingDir), t.inherited}
	launch.Argv = words("command", t.Argv)
	launch.Preflight = words("preflight", t.Preflight)
	// The pid is known only when the reload or stop command runs, so ${MAINPID} expands to itself here.
	x.sources = slices.Insert(x.sources, 0, map[string]string{"MAINPID": "${MAINPID}"})
	launch.ReloadCommand = words("reload-command", t.ReloadCommand)
	launch.StopCommand = words("stop-command", t.StopCommand)
	return env, launch, faults
}

// pwdVariable returns the PWD variable that process.SetPWD gives a process that runs in dir. It returns nil for
// an empty dir.
func pwdVariable(daemonDir, dir string) map[string]string {
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(daemonDir, dir)
	}
	return map[string]string{"PWD": filepath.Clean(dir)}
}

// resolveVariables applies "expand-env" as far as is possible before any env file has been read.
func (r *resolver) resolveVariables(s *Service, c *Config) {
	if !s.expands() {
		return
	}
	environ := r.plan.Environ
	c.template = &template{
		Launch: c.Launch, ownEnv: c.ownEnv,
		daemon: environ.vars, inherited: environ.inheritedBy(c.Account), daemonDir: environ.Dir,
	}
	if s.Replicas != "" {
		// A plain ${replica} has been filled in already, but not one with a default.
		c.template.replica = map[string]string{"replica": r.replicaText()}
	}
	var faults []*keyError
	c.Env, c.Launch, faults = c.fill(nil)
	for _, fault := range faults {
		_, unset := errors.AsType[unsetError](fault.err)
		mayDefer := environ.Guessed || !environ.enables(s)
		switch {
		case unset && s.readsVariables():
			// An env file may set the variable, which will be known when the files are read.
		case unset && mayDefer:
			c.deferFault(fault)
		default:
			r.faultIf(fault.at, fault.err)
		}
	}
}

// inheritedBy returns the daemon's environment as a process of an account gets it, with that user's HOME and USER.
func (e Environ) inheritedBy(spec account.Spec) map[string]string {
	user, err := e.Users.find(spec)
	switch {
	case err != nil:
		// The user may be created later. Leave HOME and USER unset, as the daemon's own would be wrong.
		inherited := maps.Clone(e.vars)
		delete(inherited, "HOME")
		delete(inherited, "USER")
		return inherited
	case user != nil && user.Name != "":
		return union(e.vars, map[string]string{"HOME": user.Home, "USER": user.Name})
	}
	return e.vars
}

// baseDir returns the service's expanded working directory, to which its relative paths refer. It returns ""
// if the service has none, or if env files may change it.
func (r *resolver) baseDir(name string, s *Service) string {
	if !s.expands() || !hasVariables(s.WorkingDir) {
		return r.expandWorkingDir(name, s)
	}
	if s.readsVariables() {
		return ""
	}
	// The faults of this second resolver are discarded, as resolveConfig reports the same ones.
	quiet := r.quiet()
	c := &Config{Name: name}
	c.WorkingDir = quiet.expandWorkingDir(name, s)
	quiet.resolveContext(s, c)
	quiet.resolveVariables(s, c)
	cannotStart := len(c.deferred) > 0
	if r.plan.Environ.Guessed || cannotStart {
		// The service will not run with this config, so any absolute directory serves.
		return "/" + c.WorkingDir
	}
	return c.WorkingDir
}

// port expands and parses a port declaration that has variables. If the environment is Guessed, an unset
// variable gives both the error and a made-up port as a stand-in.
func (e Environ) port(s *Service, written string) (Port, error) {
	if !s.expands() {
		return Port{written: written}, errNeedsExpandEnv
	}
	x := expander{sources: []map[string]string{e.vars}}
	text, err := x.expand(written)
	err = explainUnset(err, "ports", s.Environment)
	if _, unset := errors.AsType[unsetError](err); unset && e.Guessed {
		// Make up a port in the dynamic range, so that the keys that refer to this port can still be checked.
		text = strconv.Itoa(49152 + int(crc32.ChecksumIEEE([]byte(written))%16384))
	} else if err != nil {
		return Port{written: written}, err
	}
	port, invalid := parsePort(text)
	port.written = written
	if invalid != nil {
		return port, fmt.Errorf("is no port once it is expanded: %w", invalid)
	}
	return port, err
}

// checkPortVariables reports the ports whose variables could not be expanded. If a port has a stand-in
// number, its fault fails only the start of the service, and not its layer.
func (r *resolver) checkPortVariables(at place, s *Service, c *Config) {
	for name, port := range s.Ports {
		if !port.hasVariables() {
			continue
		}
		if filled, err := r.plan.Environ.port(s, port.written); filled.First == 0 {
			r.fault(at.child(name), "%v", err)
		} else if err != nil {
			c.deferFault(&keyError{at.child(name), err})
		}
	}
}

// fillPorts returns s without the ports and files that a layer removed, and with the variables in its ports
// expanded. Each port also keeps its text as written, which is what the plan prints.
func (e Environ) fillPorts(s *Service) *Service {
	s = s.withoutRemovedEntries()
	if !s.hasPorts() {
		return s
	}
	done := *s
	done.Ports = maps.Clone(s.Ports)
	maps.DeleteFunc(done.Ports, func(_ string, port *Port) bool { return port == nil })
	for name, port := range done.Ports {
		if port.hasVariables() {
			// The error can be ignored, as checkPortVariables reports it.
			filled, _ := e.port(s, port.written)
			done.Ports[name] = &filled
		}
	}
	return &done
}
