// This file serves the metrics in Prometheus's text format. docs/reference/api.md lists them, and their names must not
// change.

package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/supervise"
)

func (a *api) metrics(r *request) error {
	var e exposition
	a.writeServiceMetrics(&e)
	e.family("pebble_status", gauge, "1 for the daemon's status, and 0 for the others.")
	status := a.Status().Status
	for _, state := range client.States() {
		e.sample(oneIf(state == status), label("status", string(state)))
	}
	writeCheckMetrics(&e, a.Checks.Checks(nil))
	writeProxyMetrics(&e, a.Services.ProxiedPorts())
	return r.send(http.StatusOK, "text/plain; charset=utf-8", e.text)
}

func (a *api) writeServiceMetrics(e *exposition) {
	all := a.Services.Services(nil)
	// As upstream Pebble does, most families leave a service out until its first start.
	started := slices.DeleteFunc(slices.Clone(all), func(s supervise.Info) bool { return s.Starts == 0 })
	jobs := slices.DeleteFunc(slices.Clone(all), func(s supervise.Info) bool { return !s.Job })
	// each writes a family that has one sample for each of the given services.
	type valueFunc func(supervise.Info) float64
	each := func(services []supervise.Info, name string, kind metricKind, help string, value valueFunc) {
		e.family(name, kind, help)
		for _, s := range services {
			e.sample(value(s), label("service", s.Name))
		}
	}

	each(started, "pebble_service_active", gauge, "1 while the service is active.",
		func(s supervise.Info) float64 { return oneIf(s.Current == client.ServiceActive) })
	each(started, "pebble_service_start_count", counter, "Processes spawned, restarts included.",
		func(s supervise.Info) float64 { return float64(s.Starts) })
	each(started, "pebble_service_stale", gauge, "1 while the service runs an old config.",
		func(s supervise.Info) float64 { return oneIf(s.Stale) })
	each(all, "pebble_service_failed", gauge,
		"1 while the service cannot start or has failed, or a job's last run has.",
		func(s supervise.Info) float64 { return oneIf(s.Failed) })
	each(jobs, "pebble_job_last_success_timestamp_seconds", gauge,
		"When the job last succeeded under this daemon, or 0.",
		func(s supervise.Info) float64 { return float64(max(s.LastSuccess.Unix(), 0)) })
	// The first name is kept because it has been released. The second follows Prometheus's rules for counters.
	for _, name := range []string{"pebble_service_restart_count", "pebble_service_restarts_total"} {
		e.family(name, counter, "Starts after the first, by cause, without scheduled runs.")
		for _, s := range started {
			for cause, count := range s.RestartsBy {
				e.sample(float64(count), label("service", s.Name), label("cause", supervise.CauseClass(cause).String()))
			}
		}
	}

	var names []string
	for _, s := range started {
		names = append(names, s.Name)
	}
	if totals := a.Processes.Totals(names); totals != nil {
		each(started, "pebble_service_memory_bytes", gauge,
			"Memory of the service's processes, with shared pages counted once.",
			func(s supervise.Info) float64 { return float64(totals[s.Name].MemoryBytes) })
		each(started, "pebble_service_cpu_seconds_total", counter, "CPU time of the service's processes.",
			func(s supervise.Info) float64 { return totals[s.Name].CPUSeconds })
	}
}

func writeCheckMetrics(e *exposition, checks []checkstate.Info) {
	e.family("pebble_check_up", gauge, "1 while the check is up, and 0 while it is down.")
	for _, c := range checks {
		if c.Status != client.CheckInactive {
			e.sample(oneIf(c.Status == client.CheckUp), label("check", c.Name))
		}
	}
	each := func(name string, kind metricKind, help string, value func(checkstate.Info) int) {
		e.family(name, kind, help)
		for _, c := range checks {
			e.sample(float64(value(c)), label("check", c.Name))
		}
	}
	each("pebble_check_success_count", counter, "Probes that passed since the check was defined.",
		func(c checkstate.Info) int { return c.TotalPasses })
	each("pebble_check_failure_count", counter, "Counted probes that failed since the check was defined.",
		func(c checkstate.Info) int { return c.TotalFailures })
	each("pebble_check_consecutive_failures", gauge, "Failures since the last pass.",
		func(c checkstate.Info) int { return *c.ConsecutiveFailures })
	// The first name is kept because it has been released. The second follows Prometheus's rules for counters.
	for _, name := range []string{"pebble_check_restart_count", "pebble_check_restarts_total"} {
		each(name, counter, "Restarts that the check caused.", func(c checkstate.Info) int { return *c.Restarts })
	}
}

func writeProxyMetrics(e *exposition, ports []client.PortInfo) {
	sorting.Sort(ports, func(a, b client.PortInfo) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Port, b.Port), cmp.Compare(a.Host, b.Host))
	})
	// While a port moves, two have its name, so the address is a label too.
	labels := func(p client.PortInfo) []string {
		address := net.JoinHostPort(p.Host, strconv.Itoa(p.Port))
		return []string{label("service", p.Service), label("port", p.Name), label("address", address)}
	}
	e.family("pebble_proxy_requests_total", counter, "HTTP replies by status class, the proxy's own included.")
	for _, p := range ports {
		for _, class := range slices.Sorted(maps.Keys(p.Proxy.Replies)) {
			e.sample(float64(p.Proxy.Replies[class]), append(labels(p), label("class", class))...)
		}
	}
	each := func(name string, kind metricKind, help string, value func(*client.ProxyInfo) int) {
		e.family(name, kind, help)
		for _, p := range ports {
			e.sample(float64(value(p.Proxy)), labels(p)...)
		}
	}
	each("pebble_proxy_connections_total", counter, "Connections of clients that were let in.",
		func(p *client.ProxyInfo) int { return p.Accepted })
	each("pebble_proxy_turned_away_total", counter, "Clients that met a bound, or waited in vain.",
		func(p *client.ProxyInfo) int { return p.TurnedAway })
	each("pebble_proxy_open_clients", gauge, "Open connections of clients.",
		func(p *client.ProxyInfo) int { return p.Clients })
	each("pebble_proxy_waiting_clients", gauge, "Clients that wait for a process.",
		func(p *client.ProxyInfo) int { return p.Waiting })
}

type metricKind string

const (
	gauge   metricKind = "gauge"
	counter metricKind = "counter"
)

// exposition builds a text in Prometheus's format. A family is a metric name with all of its samples. A family that
// gets no sample is left out.
type exposition struct {
	text []byte
	// name is the name of the current family.
	name string
	// header is the current family's HELP and TYPE lines, until its first sample has been written.
	header string
}

// family begins a family, to which the following calls of sample belong.
func (e *exposition) family(name string, kind metricKind, help string) {
	e.name = name
	e.header = fmt.Sprintf("# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

func (e *exposition) sample(value float64, labels ...string) {
	number := strconv.FormatFloat(value, 'f', -1, 64)
	e.text = fmt.Appendf(e.text, "%s%s{%s} %s\n", e.header, e.name, strings.Join(labels, ","), number)
	e.header = ""
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) string {
	return name + `="` + labelEscaper.Replace(strings.ToValidUTF8(value, "\ufffd")) + `"`
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
