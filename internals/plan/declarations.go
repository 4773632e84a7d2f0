package plan

import (
	"cmp"
	"slices"
)

// declaration is a named port and the service that has it.
type declaration struct {
	service, name string
	*Port
}

func (s *Service) hasPorts() bool { return s != nil && len(s.Ports) > 0 }

func (p *Plan) declarations() (all []declaration) {
	for service, entry := range p.Services.All() {
		for name, port := range entry.Ports {
			all = append(all, declaration{service, name, port})
		}
	}
	return all
}

// portIndex holds a plan's declarations by name.
type portIndex map[string][]declaration

// portsNamed returns every declaration of a name.
func (r *resolver) portsNamed(name string) []declaration {
	if len(r.ports) == 0 {
		for _, d := range r.plan.declarations() {
			r.ports[d.name] = append(r.ports[d.name], d)
		}
	}
	return r.ports[name]
}

// checkOverlaps reports declarations that could not both be bound.
func (r *resolver) checkOverlaps() {
	all := r.plan.declarations()
	slices.SortFunc(all, func(a, b declaration) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.service, b.service), cmp.Compare(a.name, b.name))
	})
	// Sweep upwards, remembering what reaches furthest on each host.
	type scope struct {
		protocol Protocol
		host     string
	}
	const everyHost, someHost = "every", "some"
	furthest := make(map[scope]declaration)
	for _, d := range all {
		host, rival := d.BindHost(), everyHost
		if d.AnyHost() {
			host, rival = everyHost, someHost
		}
		for _, where := range []string{host, rival} {
			if other, ok := furthest[scope{d.Protocol, where}]; ok && other.Last >= d.First && d.First > 0 {
				r.reportOverlap(d, other)
				break
			}
		}
		for _, where := range []string{host, someHost} {
			if key := (scope{d.Protocol, where}); furthest[key].Port == nil || d.Last > furthest[key].Last {
				furthest[key] = d
			}
		}
	}
}

// reportOverlap reports the fault at the declaration that is new, if only one is.
func (r *resolver) reportOverlap(d, other declaration) {
	if r.plan.Services.Get(d.service) == r.old.Services.Get(d.service) {
		d, other = other, d
	}
	at := place{services, d.service, "ports." + d.name}
	r.fault(at, "(%s) overlaps port %q of service %q (%s)", d.Port, other.name, other.service, other.Port)
}
