package plan

import (
	"fmt"
	"slices"
	"strings"
)

// This file gathers what a declared file with "expand: true" may refer to. Such a file is expanded when the
// service's files are read, by which time the plan is no longer at hand.

// fileScope has what the expanded files of a service may name, besides the service's declared environment.
type fileScope struct {
	// inherited is the daemon's environment, with HOME and USER of the service's user.
	inherited map[string]string
	daemonDir string
	ports     portTable
}

// portTable maps the "NAME" or "SERVICE.NAME" of a port reference to the port's numbers.
type portTable map[string]string

// ambiguousPort stands in a portTable for a bare name that several other services declare.
const ambiguousPort = ""

// lookUp returns the numbers of the port that a reference names.
func (t portTable) lookUp(reference string) (string, error) {
	numbers, known := t[reference]
	switch {
	case !known && !madeOf(reference, letters+digits+"-_."):
		// The reference may be a stretch of a secret file that happens to end in "}", so it is not quoted.
		return "", errMalformed
	case !known:
		return "", fmt.Errorf("refers to ${ports.%s}, which no service declares", abridge(reference))
	case numbers == ambiguousPort:
		return "", fmt.Errorf("refers to ${ports.%s}, which several services declare; write ${ports.SERVICE.%[1]s}",
			reference)
	}
	return numbers, nil
}

// resolveFileScope sets c's fileScope, if any of its files is expanded.
func (r *resolver) resolveFileScope(c *Config) {
	if !slices.ContainsFunc(c.Files, func(rule FileRule) bool { return rule.Expand }) {
		return
	}
	ports := make(portTable)
	for reference := range r.portReferences(c) {
		// A reference that finds no port is a fault only where a file uses it, and is reported then with its line.
		faults := len(r.errs)
		port, found := r.findPort(place{services, c.Name, "files"}, reference, []string{c.Name})
		r.errs = r.errs[:faults]
		if found {
			ports[reference] = port.Numbers()
		} else if len(r.portsNamed(reference)) > 1 {
			ports[reference] = ambiguousPort
		}
	}
	environ := r.plan.Environ
	c.fileScope = &fileScope{inherited: environ.inheritedBy(c.Account), daemonDir: environ.Dir, ports: ports}
}

// portReferences returns the set of port references that c's expanded files may hold. A source has not been read
// yet, so it may name any port of the plan.
func (r *resolver) portReferences(c *Config) map[string]bool {
	references := make(map[string]bool)
	if slices.ContainsFunc(c.Files, func(rule FileRule) bool { return rule.Expand && rule.Source != "" }) {
		for _, d := range r.plan.declarations() {
			references[d.name] = true
			references[d.service+"."+d.name] = true
		}
		return references
	}
	for _, rule := range c.Files {
		if !rule.Expand {
			continue
		}
		for _, rest := range strings.Split(rule.Content, "${ports.")[1:] {
			reference, _, _ := strings.Cut(rest, "}")
			references[reference] = true
		}
	}
	return references
}
