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

// Environ is the daemon's environment, which "expand-env" and "enabled-if" draw on.
type Environ struct {
	vars map[string]string
	// Guessed means that the daemon's may differ, so that an unset name is only a warning.
	Guessed bool
	Users   Users
	// Dir is the daemon's working directory, from which a relative "working-dir" starts.
	Dir string
}

// Users looks an account up. It is the caller's, as this package reads no file.
// With a nil Users every account is accepted, and none has a name or a home.
type Users func(account.Spec) (*account.Account, error)

func (u Users) find(spec account.Spec) (*account.Account, error) {
	if u == nil {
		return nil, nil
	}
	return u(spec)
}

// NewEnviron takes entries as os.Environ gives them.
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
	return s.EnabledIf == "" || !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(e.vars[s.EnabledIf]))
}

// mayBeEnabled reports whether a service is enabled, provided that its "enabled-if" holds.
func (s *Service) mayBeEnabled() bool {
	if s.Startup == "" {
		return s.EnabledIf != ""
	}
	return s.Startup == Enabled
}

func (s *Service) expands() bool { return s != nil && orDefault(s.ExpandEnv, false) }

// Launch is what a service runs, and where.
type Launch struct {
	Argv, Preflight, ReloadCommand, StopCommand []string
	WorkingDir                                  string
}

// template is what "expand-env" fills in anew at each reading of the env files.
type template struct {
	Launch
	ownEnv map[string]string
	// daemon is the daemon's environment, and inherited is that with the user's HOME and USER.
	daemon, inherited map[string]string
	daemonDir         string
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

// fill returns the declared environment and the launch, given the variables of
// the env files. After an error they are as near as can be.
func (c *Config) fill(files map[string]string) (env map[string]string, launch Launch, faults []*keyError) {
	t := c.template
	x := expander{sources: []map[string]string{files, t.daemon}}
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

	x.sources = []map[string]string{env, t.inherited}
	launch.WorkingDir = expand("working-dir", t.WorkingDir)
	x.sources = []map[string]string{env, t.pwd(launch.WorkingDir), t.inherited}
	launch.Argv = words("command", t.Argv)
	launch.Preflight = words("preflight", t.Preflight)
	x.sources = slices.Insert(x.sources, 0, map[string]string{"MAINPID": "${MAINPID}"}) // known only as they run
	launch.ReloadCommand = words("reload-command", t.ReloadCommand)
	launch.StopCommand = words("stop-command", t.StopCommand)
	return env, launch, faults
}

// pwd returns the variable that process.SetPWD gives a process in dir, if any.
func (t *template) pwd(dir string) map[string]string {
	if dir == "" {
		return nil
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(t.daemonDir, dir)
	}
	return map[string]string{"PWD": filepath.Clean(dir)}
}

// StopCommandFor returns c's stop command for a process that runs with another config, or with this one.
// The command runs in that process's directory, so that is its ${PWD}.
func (c *Config) StopCommandFor(running *Effective) []string {
	if c.template == nil {
		return c.StopCommand
	}
	files := running.fromFiles
	if len(c.EnvFiles) == 0 {
		files = nil
	}
	moved := *c
	moved.template = new(*c.template)
	moved.template.WorkingDir = strings.ReplaceAll(running.WorkingDir, "${", "$${") // it is already expanded
	_, launch, _ := moved.fill(files)                                               // a stop goes ahead in any case
	return launch.StopCommand
}

// resolveVariables applies "expand-env" as far as that can be done with no env file.
func (r *resolver) resolveVariables(s *Service, c *Config) {
	if !s.expands() {
		return
	}
	environ := r.plan.Environ
	c.template = &template{
		Launch: c.Launch, ownEnv: c.ownEnv, daemon: environ.vars, inherited: environ.vars, daemonDir: environ.Dir,
	}
	switch user, err := environ.Users.find(c.Account); {
	case err != nil: // the user may be made later, and the daemon's HOME would be wrong
		c.template.inherited = maps.Clone(environ.vars)
		delete(c.template.inherited, "HOME")
		delete(c.template.inherited, "USER")
	case user != nil && user.Name != "":
		c.template.inherited = union(environ.vars, map[string]string{"HOME": user.Home, "USER": user.Name})
	}
	var faults []*keyError
	c.Env, c.Launch, faults = c.fill(nil)
	for _, fault := range faults {
		switch _, unset := errors.AsType[unsetError](fault.err); {
		case unset && len(s.EnvFiles) > 0: // a file may set it
		case unset && (environ.Guessed || !environ.enables(s)):
			c.deferFault(fault)
		default:
			r.faultIf(fault.at, fault.err)
		}
	}
}

// baseDir returns the service's working directory, or "" if env files may change it.
func (r *resolver) baseDir(name string, s *Service) string {
	if !s.expands() || !hasVariables(s.WorkingDir) {
		return s.WorkingDir
	}
	if len(s.EnvFiles) > 0 {
		return ""
	}
	quiet := resolver{plan: r.plan, ports: r.ports} // resolveConfig reports the faults
	c := &Config{Name: name}
	c.WorkingDir = quiet.expand(place{services, name, "working-dir"}, s.WorkingDir, []string{name})
	quiet.resolveContext(s, c)
	quiet.resolveVariables(s, c)
	cannotStart := len(c.deferred) > 0
	if r.plan.Environ.Guessed || cannotStart {
		return "/" + c.WorkingDir // it will not run, so any directory serves
	}
	return c.WorkingDir
}

// port fills in a declaration that has variables.
func (e Environ) port(s *Service, written string) (Port, error) {
	if !s.expands() {
		return Port{written: written}, errNeedsExpandEnv
	}
	x := expander{sources: []map[string]string{e.vars}}
	text, err := x.expand(written)
	err = explainUnset(err, "ports", s.Environment)
	if _, unset := errors.AsType[unsetError](err); unset && e.Guessed {
		text = strconv.Itoa(49152 + int(crc32.ChecksumIEEE([]byte(written))%16384)) // so that what refers to it can be checked
	} else if err != nil {
		return Port{written: written}, err
	}
	port, invalid := parsePort(text)
	if port.written = written; invalid != nil {
		return port, fmt.Errorf("is no port once it is expanded: %w", invalid)
	}
	return port, err
}

// checkPortVariables reports the ports that could not be filled in.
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

// fillPorts drops the ports that a layer removed, and fills in those with
// variables. A later layer may merge into the result, so it keeps them as written too.
func (e Environ) fillPorts(s *Service) *Service {
	if !s.hasPorts() {
		return s
	}
	done := *s
	done.Ports = maps.Clone(s.Ports)
	maps.DeleteFunc(done.Ports, func(_ string, port *Port) bool { return port == nil })
	for name, port := range done.Ports {
		if port.hasVariables() {
			filled, _ := e.port(s, port.written) // the resolver reports it
			done.Ports[name] = &filled
		}
	}
	return &done
}
