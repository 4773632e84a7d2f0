package plan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// This file gives a process its private ports. To a service's own commands, environment, declared files and checks,
// ${ports.NAME} means the private port if NAME is under "proxy". That port is known only at the spawn, and must not
// change the hash. So such a config is resolved twice: once with the public ports, which is what is hashed and shown,
// and once with a placeholder for each private port. The placeholders pass through variables as any text does, and
// are filled in last. ${replica} takes the same way (replicas.go).

// PrivatePorts are the private ports of one process. Nobody may modify them.
type PrivatePorts struct {
	Service string
	// Numbers has each port by its name.
	Numbers map[string]int
}

// privateRef is a reference to a private port.
type privateRef struct {
	service, name string
	// fallback stands for the port if there is no process that has it. It is the "to", or else the public port.
	fallback int
}

// placeholder has NULs, so that no command or variable can hold the same text.
func (ref privateRef) placeholder() string { return "\x00" + ref.service + "." + ref.name + "\x00" }

// quiet returns a resolver for the same entry, whose faults are to be ignored.
func (r *resolver) quiet() *resolver {
	return &resolver{
		reporter: reporter{hasReplicas: r.hasReplicas},
		plan:     r.plan, ports: r.ports, running: r.running, resolving: r.resolving, wantsPrivate: r.wantsPrivate,
	}
}

// forPrivatePorts returns a resolver that gives placeholders, and lists them in its privateRefs. Its faults are to
// be ignored, as resolving with the public ports finds the same ones.
func (r *resolver) forPrivatePorts() *resolver {
	private := r.quiet()
	private.wantsPrivate = true
	return private
}

// asPrivate returns a port of one of an entry's own services as that entry means it.
func (r *resolver) asPrivate(d declaration, port Port) Port {
	entry := r.service(d.service).Proxy[d.name]
	if entry == nil {
		return port
	}
	ref := privateRef{d.service, d.name, orDefault(entry.To, port.First)}
	if !slices.Contains(r.privateRefs, ref) {
		r.privateRefs = append(r.privateRefs, ref)
	}
	// The declared host is that of the public port, and says nothing of where the server listens.
	port.Host = ""
	port.placeholder = ref.placeholder()
	return port
}

// resolvePrivate gives the config of a service with "proxy" or "replicas" its twin with placeholders. It must be the
// last step.
func (r *resolver) resolvePrivate(at place, s *Service, c *Config) {
	if len(c.Proxies) == 0 && c.Replicas == 0 {
		return
	}
	twin, quiet := *c, r.forPrivatePorts()
	twin.deferred = slices.Clip(c.deferred)
	quiet.resolveLaunch(at, s, &twin)
	quiet.resolveContext(s, &twin)
	quiet.resolveVariables(s, &twin)
	quiet.resolveFileScope(&twin)
	c.private = &twin

	// With a source, or with variables from files, what the service is told is known only once those have been read.
	expandsSource := slices.ContainsFunc(c.Files, func(rule FileRule) bool { return rule.Expand && rule.Source != "" })
	expandsReadVariables := s.readsVariables() && (s.expands() || c.fileScope != nil)
	if !expandsSource && !expandsReadVariables && len(c.deferred) == 0 && len(r.errs) == 0 {
		if fault := c.With(Contents{}).privateFault(); fault != nil {
			r.faultIf(fault.at, fault.err)
		}
	}
}

func (c *Config) privateRefs() (refs []privateRef) {
	for _, proxy := range c.Proxies {
		refs = append(refs, privateRef{c.Name, proxy.Name, cmp.Or(proxy.To, proxy.Port.First)})
	}
	return refs
}

// addPrivate gives a revision its twin with placeholders, if its config has one. It returns any fault of that twin.
func (r *Revision) addPrivate() error {
	if r.Config.private == nil {
		return nil
	}
	r.private = r.Config.private.With(Contents{Env: r.fromFiles, Sources: r.sources})
	r.filesArePrivate = !slices.Equal(r.private.digests, r.digests)
	if r.private.Err != nil {
		return r.private.Err
	}
	if fault := r.privateFault(); fault != nil {
		return fault
	}
	return nil
}

// privateFault returns why the processes of a revision cannot each have their own ports or number, or nil.
func (r *Revision) privateFault() *keyError {
	if r.Replicas > 1 && r.filesArePrivate {
		return &keyError{place{services, r.Name, "files"}, errPrivateFiles}
	}
	return r.private.unusedPrivatePort()
}

// unusedPrivatePort is for a revision with placeholders. It returns the fault of a private port that the server has
// no way to learn, or nil. Such a server would try to bind the public port, which the daemon holds.
func (r *Revision) unusedPrivatePort() *keyError {
	texts := slices.Concat(r.Argv, slices.Collect(maps.Values(r.Environment)))
	for _, file := range r.Files {
		texts = append(texts, file.Data)
	}
	for i, ref := range r.privateRefs() {
		mentions := func(text string) bool { return strings.Contains(text, ref.placeholder()) }
		if r.Proxies[i].To == 0 && !slices.ContainsFunc(texts, mentions) {
			return &keyError{place{services, r.Name, "proxy." + ref.name}, errUnusedPrivatePort(ref.name)}
		}
	}
	return nil
}

// At returns the revision as a process with these private ports has it. ports is nil for a process that is yet to be
// given any. The result differs only in what SameFiles, PrivatePorts and Filled say of it.
func (r *Revision) At(ports *PrivatePorts) *Revision {
	if r.private == nil || r.privatePorts == ports {
		return r
	}
	bound := *r
	bound.privatePorts = ports
	return &bound
}

// PrivatePorts returns what At was given, or nil.
func (r *Revision) PrivatePorts() *PrivatePorts { return r.privatePorts }

// Filled returns the revision with the private ports and the copy's number filled in. The result is for
// starting a process and for writing files, and must not be compared with another revision.
func (r *Revision) Filled() *Revision {
	if r.private == nil {
		return r
	}
	fill := newFiller(r.privateRefs(), r.replica, r.privatePorts)
	filled := *r
	filled.private = nil
	filled.Argv = fill.words(r.private.Argv)
	filled.Preflight = fill.words(r.private.Preflight)
	filled.ReloadCommand = fill.words(r.private.ReloadCommand)
	filled.StopCommand = fill.words(r.private.StopCommand)
	filled.WorkingDir = fill.Replace(r.private.WorkingDir)
	filled.Environment = fill.values(r.private.Environment)
	filled.Files = slices.Clone(r.private.Files)
	for i := range filled.Files {
		filled.Files[i].Data = fill.Replace(filled.Files[i].Data)
	}
	return &filled
}

// FilledStopCommand returns the StopCommand that Filled would give, without the work on the files.
func (r *Revision) FilledStopCommand() []string {
	if r.private == nil {
		return r.StopCommand
	}
	return newFiller(r.privateRefs(), r.replica, r.privatePorts).words(r.private.StopCommand)
}

// EnvironmentAt returns the declared environment of one copy, with the private ports of whichever of some processes is
// the service's. It has the public ports if none is.
func (r *Revision) EnvironmentAt(replica int, processes []*PrivatePorts) map[string]string {
	isOwn := func(ports *PrivatePorts) bool { return ports.Service == r.Name }
	lacksPorts := len(r.Proxies) > 0 && !slices.ContainsFunc(processes, isOwn)
	if r.private == nil || lacksPorts {
		return r.Environment
	}
	return newFiller(r.privateRefs(), replica, processes...).values(r.private.Environment)
}

// privateProbe is the part of a CheckConfig in which a private port or ${replica} can stand, with placeholders.
type privateProbe struct {
	refs        []privateRef
	usesReplica bool
	workingDir  string
	endpoint    string
	http        *HTTPCheck
	argv        []string
	env         map[string]string
}

// resolvePrivateProbe returns nil unless a check refers to a private port or to the copies of a service that names it.
func (r *resolver) resolvePrivateProbe(name string, c *Check, owners []string) *privateProbe {
	isProxied := func(owner string) bool { return r.service(owner) != nil && len(r.service(owner).Proxy) > 0 }
	if !slices.ContainsFunc(owners, isProxied) && !r.hasReplicas {
		return nil
	}
	quiet := r.forPrivatePorts()
	twin := quiet.resolveProbe(name, c, owners)
	if len(quiet.privateRefs) == 0 && !quiet.usesReplica {
		return nil
	}
	// The references were found in the order of a map, and two resolvings of one check must come out equal.
	sorting.Sort(quiet.privateRefs, func(a, b privateRef) int { return cmp.Compare(a.placeholder(), b.placeholder()) })
	probe := &privateProbe{
		refs: quiet.privateRefs, usesReplica: quiet.usesReplica, endpoint: twin.Endpoint, http: twin.HTTP,
	}
	if twin.Exec != nil {
		probe.argv = twin.Exec.Argv
		probe.env = twin.Exec.Env
		probe.workingDir = twin.Exec.WorkingDir
	}
	return probe
}

func (p *CheckConfig) probesPrivatePortOf(service string) bool {
	isOfService := func(ref privateRef) bool { return ref.service == service }
	return p.private != nil && slices.ContainsFunc(p.private.refs, isOfService)
}

// At returns the check as it probes some processes, each of a different service. replica is the number of the copy
// that it is about.
func (p *CheckConfig) At(replica int, processes []*PrivatePorts) *CheckConfig {
	if p.private == nil {
		return p
	}
	fill := newFiller(p.private.refs, replica, processes...)
	filled := *p
	switch p.Kind {
	case TCPProbe:
		filled.Endpoint = fill.Replace(p.private.endpoint)
	case HTTPProbe:
		http := p.private.http
		filled.HTTP = &HTTPCheck{fill.Replace(http.URL), fill.values(http.Headers), http.Trust}
		filled.Endpoint = urlEndpoint(filled.HTTP.URL)
	case ExecProbe:
		filled.Exec = new(*p.Exec)
		filled.Exec.Argv = fill.words(p.private.argv)
		filled.Exec.Env = fill.values(p.private.env)
		filled.Exec.WorkingDir = fill.Replace(p.private.workingDir)
	}
	return &filled
}

// filler replaces placeholders with numbers.
type filler struct{ *strings.Replacer }

// newFiller returns a filler with a copy's number, and with the ports of some processes, any of which may be nil.
func newFiller(refs []privateRef, replica int, processes ...*PrivatePorts) filler {
	pairs := []string{replicaPlaceholder, strconv.Itoa(replica)}
	for _, ref := range refs {
		number := ref.fallback
		for _, process := range processes {
			if process != nil && process.Service == ref.service {
				number = cmp.Or(process.Numbers[ref.name], number)
			}
		}
		pairs = append(pairs, ref.placeholder(), strconv.Itoa(number))
	}
	return filler{strings.NewReplacer(pairs...)}
}

func (f filler) words(words []string) (filled []string) {
	for _, word := range words {
		filled = append(filled, f.Replace(word))
	}
	return filled
}

func (f filler) values(values map[string]string) map[string]string {
	filled := make(map[string]string, len(values))
	for key, value := range values {
		filled[key] = f.Replace(value)
	}
	return filled
}
