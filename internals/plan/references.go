package plan

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/internals/sorting"
)

// This file resolves references to named ports: ${ports.NAME} and ${ports.SERVICE.NAME}. Its functions take
// owners, which are the services in which a bare NAME is looked up first.

// PortRef is a use of a port: a number, a reference such as ${ports.http} or, in "ready", a port's bare name.
type PortRef string

func (p *PortRef) fromYAML(node *yaml.Node) error {
	*p = PortRef(node.Value)
	var n int
	if node.Decode(&n) == nil {
		*p = ""
		if n != 0 {
			*p = PortRef(strconv.Itoa(n))
		}
	} else if _, isNumber := p.number(); isNumber {
		return fmt.Errorf("must be a number without quotes, not %q", node.Value)
	}
	return nil
}

// MarshalYAML prints a numeric value as a number, and not as a quoted string.
func (p PortRef) MarshalYAML() (any, error) {
	if n, ok := p.number(); ok {
		return n, nil
	}
	return string(p), nil
}

func (p PortRef) number() (int, bool) {
	n, err := strconv.Atoi(string(p))
	return n, err == nil
}

// isReference reports whether the whole value is one ${ports.NAME}.
func (p PortRef) isReference() bool {
	before, _, after, found := cutReference(string(p))
	return found && before == "" && after == ""
}

// cutReference cuts text around its first "${ports.NAME}".
func cutReference(text string) (before, name, after string, found bool) {
	before, rest, found := strings.Cut(text, "${ports.")
	if found {
		name, after, found = strings.Cut(rest, "}")
	}
	return before, name, after, found
}

// findPort looks up "NAME" or "SERVICE.NAME", and reports a fault unless exactly one port matches. A bare
// name is looked up in the owners, and in the whole plan only if no owner declares it.
func (r *resolver) findPort(at place, reference string, owners []string) (Port, bool) {
	name := reference
	qualified := false
	if dot := strings.LastIndexByte(reference, '.'); dot >= 0 {
		owners = []string{reference[:dot]}
		name = reference[dot+1:]
		qualified = true
	}
	var found []declaration
	for _, owner := range owners {
		// A process that runs an older config may have a port that the plan has dropped, or lack a new one.
		for _, service := range []*Service{r.service(owner), r.plan.Services[owner]} {
			if service != nil && service.Ports[name] != nil {
				found = append(found, declaration{owner, name, service.Ports[name]})
				break
			}
		}
	}
	mayBePrivate := r.wantsPrivate && len(found) > 0 && !qualified
	if len(found) == 0 && !qualified {
		found = r.portsNamed(name)
	}
	switch len(found) {
	case 0:
		r.fault(at, "refers to ${ports.%s}, which no service declares; note that ops drops \"ports\" "+
			"from a layer given as a dict, so a charm must send a YAML string", abridge(reference))
	case 1:
		port := r.portAsRun(found[0])
		if mayBePrivate {
			port = r.asPrivate(found[0], port)
		}
		return port, true
	default:
		if !r.errs.full() {
			sorting.Sort(found, func(a, b declaration) int { return cmp.Compare(a.service, b.service) })
			r.fault(at, "refers to ${ports.%s}, which services %q and %q both declare; write ${ports.SERVICE.%[1]s}",
				name, found[0].service, found[1].service)
		}
	}
	return Port{}, false
}

// singlePort resolves a PortRef that a probe will connect to, and so refuses a range.
func (r *resolver) singlePort(at place, ref PortRef, owners []string) Port {
	if n, ok := ref.number(); ok {
		return Port{First: n, Last: n, Protocol: TCP}
	}
	name := string(ref)
	if ref.isReference() {
		_, name, _, _ = cutReference(name)
	}
	port, ok := r.findPort(at, name, owners)
	if ok && port.First != port.Last {
		r.fault(at, "needs one port, but %q is the range %s", name, port.Numbers())
	}
	return port
}

// expand replaces the port references in text, and leaves any other "${" alone.
func (r *resolver) expand(at place, text string, owners []string) string {
	var expanded strings.Builder
	for {
		before, name, after, found := cutReference(text)
		if !found {
			return expanded.String() + text
		}
		if strings.HasSuffix(before, "$") && at.section == services && r.service(at.name).expands() {
			// "$${" is an escape. Keep it as it is, for "expand-env" to turn into "${" later.
			expanded.WriteString(before + "${")
			text = text[len(before)+2:]
			continue
		}
		port, _ := r.findPort(at, name, owners)
		expanded.WriteString(before + port.Numbers())
		text = after
	}
}

// expandForProcess replaces the port references and ${replica} in a text that may differ from process to process.
func (r *resolver) expandForProcess(at place, text string, owners []string) string {
	return r.expandReplica(at, r.expand(at, text, owners))
}

// expandWords replaces the references in each word, in place.
func (r *resolver) expandWords(at place, words, owners []string) []string {
	for i, word := range words {
		words[i] = r.expandForProcess(at, word, owners)
	}
	return words
}

// expandCommand splits and expands a command in which "[" and "]" are ordinary words, unlike in a service's
// own command. It returns nil for "".
func (r *resolver) expandCommand(at place, command Text, owners []string) []string {
	// The error can be ignored, as the command was validated when its layer was parsed.
	words, _ := splitWords(command)
	return r.expandWords(at, words, owners)
}

// expandValues replaces the references in the values of a map. If there are none, it returns values itself.
func (r *resolver) expandValues(at place, values map[string]string, owners []string) map[string]string {
	changed := make(map[string]string)
	for key, value := range values {
		if _, _, _, found := cutReference(value); found || strings.Contains(value, replicaReference) {
			changed[key] = r.expandForProcess(at.child(key), value, owners)
		}
	}
	return union(values, changed)
}

// portIndex holds the port declarations of a plan, by the name of the port.
type portIndex map[string][]declaration

// portsNamed returns the declarations of a port name in all services. It builds the index on first use.
func (r *resolver) portsNamed(name string) []declaration {
	if len(r.ports) == 0 {
		for _, d := range r.plan.declarations() {
			r.ports[d.name] = append(r.ports[d.name], d)
		}
	}
	return r.ports[name]
}
