package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// This file resolves "replicas", by which a service runs as several copies. All copies share one Config and one hash.
// The Config's own fields have 0 for ${replica}, and its twin has a placeholder (private.go).

// The manual states each of these limits, so update it if one changes.
const (
	maxReplicas = 256
	// maxCopyLinks bounds the pairs of copies that "after", "before" and "requires" put in order. Each copy of a
	// service waits for each copy of its predecessor, and the daemon keeps a record of every such pair.
	maxCopyLinks = 1_000_000
)

const (
	replicaReference = "${replica}"
	// replicaPlaceholder has NULs, so that no command or variable can hold the same text.
	replicaPlaceholder = "\x00replica\x00"
)

var errPrivateFiles = errors.New(`are shared by all "replicas", so none may have a private port or a copy's number; ` +
	`give those in the "command" or the "environment"`)

// ReplicaCount is a service's "replicas": a number in decimal, or a text with variables.
type ReplicaCount string

func (n *ReplicaCount) fromYAML(node *yaml.Node) error {
	*n = ReplicaCount(node.Value)
	if hasVariables(node.Value) {
		return nil
	}
	_, valid := parseReplicas(node.Value)
	return mustBe(valid, fmt.Sprint("a whole number from 1 to ", maxReplicas), node.Value)
}

// MarshalYAML prints a number as such, and not as a quoted string.
func (n ReplicaCount) MarshalYAML() (any, error) { return PortRef(n).MarshalYAML() }

func (n ReplicaCount) number() (int, bool) { return PortRef(n).number() }

func parseReplicas(text string) (count int, valid bool) {
	count, err := strconv.Atoi(text)
	return count, err == nil && count >= 1 && count <= maxReplicas
}

// hasReplicas reports whether s, which may be nil, has the key "replicas".
func (s *Service) hasReplicas() bool { return s != nil && s.Replicas != "" }

// Copies returns how many processes of the service are to run.
func (c *Config) Copies() int { return max(c.Replicas, 1) }

// resolveReplicas must follow resolveListen and resolveProxies.
func (r *resolver) resolveReplicas(at place, s *Service, c *Config) {
	if s.Replicas == "" {
		return
	}
	// This stands if a variable is missing, in which case the service cannot start anyway.
	c.Replicas = 1
	r.useSetting(s, c, "replicas", string(s.Replicas), func(value string) error {
		count, valid := parseReplicas(value)
		if !valid {
			return fmt.Errorf("must expand to a whole number from 1 to %d", maxReplicas)
		}
		c.Replicas = count
		return nil
	})
	if c.Job {
		r.fault(at.child("replicas"), "does not apply to a oneshot, which runs once")
	}
	if c.Update.Order != StartFirst {
		// "start-first" has the same demand, and has reported any port that fails it.
		r.requireHeldPorts(at, s, c, "replicas")
	}
}

// replicaText returns what stands for ${replica}.
func (r *resolver) replicaText() string {
	if r.wantsPrivate {
		return replicaPlaceholder
	}
	return "0"
}

// expandReplica fills in ${replica}, if the entry that is being resolved has copies.
func (r *resolver) expandReplica(at place, text string) string {
	if !r.hasReplicas || !strings.Contains(text, replicaReference) {
		return text
	}
	r.usesReplica = true
	pairs := []string{replicaReference, r.replicaText()}
	if at.section == services && r.service(at.name).expands() {
		// "$${" is an escape. Keep it as it is, for "expand-env" to turn into "${" later.
		pairs = append(pairs, "$${", "$${")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// isByReplica reports whether a port is a number in which ${replica} stands, such as 90${replica}.
func (p PortRef) isByReplica() bool {
	rest := strings.ReplaceAll(string(p), replicaReference, "")
	return rest != string(p) && madeOf(rest, digits)
}

// resolvePortByReplica returns the "HOST:PORT" of a TCP check whose port has ${replica}.
func (r *resolver) resolvePortByReplica(at place, c *TCPCheck) string {
	if !r.hasReplicas {
		r.fault(at, `has ${replica}, but no service with "replicas" names the check`)
	}
	return endpoint(cmp.Or(c.Host, defaultHost), r.expandReplica(at, string(c.Port)))
}

func (p *CheckConfig) usesReplica() bool { return p.private != nil && p.private.usesReplica }

// TellsCopiesApart reports whether a probe can be aimed at one copy of a service that names the check.
func (p *CheckConfig) TellsCopiesApart(service string) bool {
	usesMainPid := p.Exec != nil && p.Exec.UsesMainPid
	return usesMainPid || p.usesReplica() || p.probesPrivatePortOf(service)
}

// AsCopy returns the revision as one copy has it. The result differs only in what Filled and the stop commands make of
// ${replica}, and in what Replica returns.
func (r *Revision) AsCopy(replica int) *Revision {
	if r.replica == replica {
		return r
	}
	bound := *r
	bound.replica = replica
	return &bound
}

// Replica returns what AsCopy was given, or 0.
func (r *Revision) Replica() int { return r.replica }

// CanRunTwice reports whether two copies can run the revision at once. That is so of any revision with several
// "replicas", but may not be of one from before that key was added.
func (r *Revision) CanRunTwice() bool {
	hasFixedPort := slices.ContainsFunc(r.Proxies, func(proxy Proxy) bool { return proxy.To != 0 })
	return r.HoldsAllPorts() && !hasFixedPort && !r.filesArePrivate
}

// textsWithReplica returns the hashed texts in which ${replica} stands. They make an input of their own, as the other
// inputs cannot tell ${replica} from 0.
func (r *Revision) textsWithReplica() []string {
	if r.private == nil || r.Replicas == 0 {
		return nil
	}
	texts := append(slices.Clone(r.private.Argv), r.private.WorkingDir)
	for _, name := range slices.Sorted(maps.Keys(r.private.Environment)) {
		texts = append(texts, name+"="+r.private.Environment[name])
	}
	return slices.DeleteFunc(texts, func(text string) bool { return !strings.Contains(text, replicaPlaceholder) })
}

// checkCopies refuses a plan with more copies, or more order between copies, than the daemon can keep track of.
func (r *resolver) checkCopies() {
	configs := r.plan.Configs
	copies, links := 0, 0
	for _, config := range configs {
		copies += config.Copies()
		for _, name := range slices.Concat(config.After, config.Before, config.Requires) {
			if other := configs[name]; other != nil && config.Copies()*other.Copies() > 1 {
				links += config.Copies() * other.Copies()
			}
		}
	}
	if copies > MaxEntries {
		r.errs.add(Position{}, "the plan would have %d copies of services, more than the limit of %d",
			copies, MaxEntries)
	}
	if links > maxCopyLinks {
		r.errs.add(Position{}, "the plan would put %d pairs of copies in order, more than the limit of %d",
			links, maxCopyLinks)
	}
}
