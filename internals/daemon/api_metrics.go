package daemon

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/supervise"
)

func (a *api) metrics(r *request) error {
	services := slices.DeleteFunc(a.Services.Services(nil), func(s supervise.Info) bool { return s.Starts == 0 })
	checks := a.Checks.Checks(nil)
	var e exposition

	var names []string
	for _, s := range services {
		names = append(names, s.Name)
	}
	perService := func(name string, kind metricKind, help string, value func(supervise.Info) float64) {
		e.family(name, kind, help)
		for _, s := range services {
			e.sample(value(s), label("service", s.Name))
		}
	}
	perService("pebble_service_active", gauge, "1 while the service is active.",
		func(s supervise.Info) float64 { return oneIf(s.Current == client.ServiceActive) })
	perService("pebble_service_start_count", counter, "Processes spawned, restarts included.",
		func(s supervise.Info) float64 { return float64(s.Starts) })
	perService("pebble_service_stale", gauge, "1 while the service runs an old config.",
		func(s supervise.Info) float64 { return oneIf(s.Stale) })
	e.family("pebble_service_restart_count", counter, "Starts after the first, by cause.")
	for _, s := range services {
		for cause, count := range s.RestartsBy {
			e.sample(float64(count), label("service", s.Name), label("cause", supervise.CauseClass(cause).String()))
		}
	}
	if totals := a.Processes.Totals(names); totals != nil {
		perService("pebble_service_memory_bytes", gauge, "Memory of the service's processes, with shared pages counted once.",
			func(s supervise.Info) float64 { return float64(totals[s.Name].MemoryBytes) })
		perService("pebble_service_cpu_seconds_total", counter, "CPU time of the service's processes.",
			func(s supervise.Info) float64 { return totals[s.Name].CPUSeconds })
	}
	e.family("pebble_status", gauge, "1 for the daemon's status, and 0 for the others.")
	status := a.Status().Status
	for _, state := range client.States() {
		e.sample(oneIf(state == status), label("status", string(state)))
	}

	e.family("pebble_check_up", gauge, "1 while the check is up, and 0 while it is down.")
	for _, c := range checks {
		if c.Status != client.CheckInactive {
			e.sample(oneIf(c.Status == client.CheckUp), label("check", c.Name))
		}
	}
	perCheck := func(name string, kind metricKind, help string, value func(checkstate.Info) int) {
		e.family(name, kind, help)
		for _, c := range checks {
			e.sample(float64(value(c)), label("check", c.Name))
		}
	}
	perCheck("pebble_check_success_count", counter, "Probes that passed since the check was defined.",
		func(c checkstate.Info) int { return c.TotalPasses })
	perCheck("pebble_check_failure_count", counter, "Counted probes that failed since the check was defined.",
		func(c checkstate.Info) int { return c.TotalFailures })
	perCheck("pebble_check_consecutive_failures", gauge, "Failures since the last pass.",
		func(c checkstate.Info) int { return *c.ConsecutiveFailures })
	perCheck("pebble_check_restart_count", counter, "Restarts that the check caused.",
		func(c checkstate.Info) int { return *c.Restarts })

	r.send(http.StatusOK, "text/plain; charset=utf-8", e.text)
	return nil
}

type metricKind string

const (
	gauge   metricKind = "gauge"
	counter metricKind = "counter"
)

// exposition writes Prometheus's text format. A family with no sample is left out.
type exposition struct {
	text         []byte
	name, header string
}

func (e *exposition) family(name string, kind metricKind, help string) {
	e.name, e.header = name, fmt.Sprintf("# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
}

func (e *exposition) sample(value float64, labels ...string) {
	e.text = fmt.Appendf(e.text, "%s%s{%s} %s\n", e.header, e.name, strings.Join(labels, ","), strconv.FormatFloat(value, 'f', -1, 64))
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
