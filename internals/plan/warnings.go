package plan

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Warnings lists the things that p accepts although they can never work, or do not do what people usually
// mean. No warning quotes a URL, or the value of a header or of a variable, as those may be secrets.
func (p *Plan) Warnings() Errors { return p.WarningsSince(new(Plan)) }

// WarningsSince lists the warnings that p has and old did not have. It looks only at the entries that differ
// between the two plans.
func (p *Plan) WarningsSince(old *Plan) Errors {
	var fresh Errors
	for _, entry := range p.changedEntries(old) {
		if fresh.full() {
			break
		}
		warnings := p.warningsOf(entry)
		if len(warnings) == 0 {
			continue
		}
		known := old.warningsOf(entry)
		for _, warning := range warnings {
			if !slices.ContainsFunc(known, func(k *Error) bool { return k.Message == warning.Message }) {
				fresh.add(warning.Position, "%s", warning.Message)
			}
		}
	}
	warnings, _ := errors.AsType[Errors](fresh.Err())
	return warnings
}

// changedEntries names the entries whose warnings may differ from those in old.
func (p *Plan) changedEntries(old *Plan) (entries []place) {
	add := func(s section, names ...[]string) {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(names...)))) {
			entries = append(entries, place{section: s, name: name})
		}
	}
	changedChecks := changedNames(p.CheckConfigs, old.CheckConfigs)
	// A changed check can change the warnings of the services that use it, because a service gets a warning if
	// the check cannot reach its threshold within "update.monitor", the time for which a new config is on
	// trial.
	var bound []string
	for _, check := range changedChecks {
		for _, binding := range p.Bindings[check] {
			bound = append(bound, binding.Service)
		}
	}
	add(checks, changedChecks, changedNames(p.Checks, old.Checks))
	add(services, bound, changedNames(p.Services, old.Services))
	add(logTargets, changedNames(p.LogTargets, old.LogTargets))
	add(workloads, changedNames(p.Workloads, old.Workloads))
	return entries
}

// warningsOf returns the warnings about one entry. It returns none if p has no such entry.
func (p *Plan) warningsOf(at place) Errors {
	r := &reporter{layers: p.Layers}
	switch at.section {
	case services:
		if service := p.Services[at.name]; service != nil {
			r.hasReplicas = service.Replicas != ""
			r.warnOfService(at, service, p)
		}
	case checks:
		if check := p.Checks[at.name]; check != nil {
			r.hasReplicas = p.CheckConfigs[at.name].usesReplica()
			r.warnOfCheck(at, check, p.CheckConfigs[at.name])
			r.warnOfUnexpanded(at, check)
		}
	case logTargets:
		if target := p.LogTargets[at.name]; target.InUse() {
			r.warnOfLogTarget(at, target)
			r.warnOfUnexpanded(at, target)
		}
	case workloads:
		if workload := p.Workloads[at.name]; workload != nil {
			r.warnOfUnexpanded(at, workload)
		}
	case pairing:
	}
	return r.errs
}

func (r *reporter) warnOfService(at place, s *Service, p *Plan) {
	config := p.Configs[at.name]
	for _, fault := range config.deferred {
		// A deferred fault fails the service's start, and not its layer. Warn of one only if the environment
		// is guessed, as it is when layers are validated outside the daemon. A real daemon defers faults only
		// for a service that "enabled-if" turns off, and there an unset variable is expected.
		if unset, ok := errors.AsType[unsetError](fault.err); ok && p.Environ.Guessed {
			r.fault(fault.at, "%s here, so the daemon's environment must have it%s", unset.withoutHint(), unset.hint)
		}
	}
	for _, fault := range config.keptAsText {
		r.fault(fault.at, "%v, so the path is not expanded", fault.err)
	}
	r.warnOfShellSyntax(at.child("command"), s.Command)
	r.warnOfShellSyntax(at.child("preflight"), s.Preflight)
	r.warnOfShellSyntax(at.child("reload-command"), s.ReloadCommand)
	r.warnOfShellSyntax(at.child("stop-command"), s.StopCommand)
	r.warnOfStopCommand(at, s, config)
	r.warnOfVariableNames(at.child("environment"), s.Environment)
	r.warnOfUnexpanded(at, s)
	r.warnOfUnexpandedFiles(at.child("files"), s)
	r.warnOfSchedule(at, s, config)
	r.warnOfShortTrial(config, p)
	for _, proxy := range config.Proxies {
		if s.DrainTimeout != nil && *s.DrainTimeout >= proxy.Wait && config.Update.Order != StartFirst {
			r.fault(at.child("drain-timeout"), `is no shorter than the "wait" of port %q, so one open stream would `+
				`have clients turned away during a change; raise "wait", or use "start-first"`, proxy.Name)
		}
	}
	if s.DrainTimeout != nil && len(s.Proxy) == 0 {
		r.fault(at.child("drain-timeout"),
			`has no effect without "proxy"; "kill-delay" is the time after the stop signal`)
	}
	for _, name := range slices.Sorted(maps.Keys(s.OnCheckFailure)) {
		if p.Checks[name] == nil {
			r.fault(at.child("on-check-failure"), "names check %q, which the plan does not have", name)
		}
	}
	if s.Limits["rss"] != "" {
		r.fault(at.child("limits.rss"), `has no effect, as Linux ignores that limit; limit the container's memory, `+
			`or use "as" or "data"`)
	}
}

// warnOfVariableNames warns of a variable with no value whose name is no usual one. That is what YAML makes of
// {A=b}, of {A:b}, and of what follows the comma in {A: b,c.d}. The name is not quoted, as it may hold a secret.
func (r *reporter) warnOfVariableNames(at place, environment Variables) {
	for name, value := range environment {
		if value == "" && !isVariableName(name) {
			r.fault(at, `has an odd name with no value; write "NAME: value" with a space after the colon, `+
				`and inside braces quote a value that has a comma`)
			return
		}
	}
}

// warnOfStopCommand warns of a stop-command that is not told which process to stop. Under start-first it runs
// when the new process is ready, and by then a pid file or a control socket leads to the new process.
func (r *reporter) warnOfStopCommand(at place, s *Service, config *Config) {
	if s.StopCommand == "" || config.Update.Order != StartFirst {
		return
	}
	// A private port belongs to one process, as a pid does.
	namesPrivatePort := config.private != nil && !slices.Equal(config.private.StopCommand, config.StopCommand)
	namesPid := s.StopCommand.namesMainPid()
	if namesPid || namesPrivatePort {
		return
	}
	r.fault(at.child("stop-command"), `has no $MAINPID, so under "start-first" it may stop the new process `+
		`and not the old one; name the process, as in "kill -QUIT $MAINPID", or use "stop-signal" instead`)
}

func (r *reporter) warnOfSchedule(at place, s *Service, config *Config) {
	if !s.scheduled() {
		return
	}
	key := "cron"
	if s.Every != "" {
		key = "every"
	}
	if !s.mayBeEnabled() && !r.isSwitchedOff(at.name) {
		r.fault(at.child(key), `has no effect, as the job is not enabled; with "startup: enabled" it runs at `+
			"its times, and not at boot")
	}
	if config.Schedule != nil && config.Schedule.ambiguousDays {
		r.fault(at.child(key), `restricts both the day and the weekday, one of them by "*/n": the job runs when `+
			"either matches, whereas Vixie cron and cronie need both; "+
			"if either is meant, write the step over a range, as in 1-31/2")
	}
}

// isSwitchedOff reports whether a layer above the one with the schedule of a job (a oneshot service) disables
// the job, which is the way to pause it. In the same layer as the schedule, "startup: disabled" does not
// count, because its author is as likely to mean "not at boot, only at its times".
func (r *reporter) isSwitchedOff(job string) bool {
	for _, layer := range slices.Backward(r.layers) {
		s := layer.Services[job]
		if s.scheduled() {
			return false
		}
		if s != nil && s.Startup == Disabled {
			return true
		}
	}
	return false
}

// warnOfShortTrial warns if a check cannot reach its threshold within the trial of a new config. The trial
// lasts for "update.monitor", and only a failure during the trial rolls the config back.
func (r *reporter) warnOfShortTrial(config *Config, p *Plan) {
	monitor := config.Update.Monitor
	for _, name := range config.RestartChecks {
		check := p.CheckConfigs[name]
		if check == nil || !config.Update.Rollback || monitor == 0 {
			continue
		}
		// A check's failures begin to count some time after the spawn, whereas the trial begins when the
		// service is ready. uncounted is how much of the trial can pass before failures count.
		uncounted := max(check.Period, check.StartPeriod)
		if config.Ready.Timed() {
			uncounted = max(0, uncounted-config.Ready.Wait)
		} else if config.Ready.Check == name {
			// The pass that made the service ready has also ended the check's start period.
			uncounted = check.Period
		}
		needs := uncounted + time.Duration(check.Threshold)*check.Period
		if needs > monitor {
			r.fault(place{section: services, name: config.Name}.child("update.monitor"),
				"is %s, but check %q can take %s to reach its threshold, "+
					"so a config that fails it may not be rolled back", monitor, name, needs)
		}
	}
}

func (r *reporter) warnOfCheck(at place, c *Check, p *CheckConfig) {
	if p.Timeout < 0 {
		r.fault(at.child("timeout"), "is negative, so every probe times out")
	}
	switch p.Kind {
	case HTTPProbe:
		_, err := ParseHTTPURL(p.HTTP.URL)
		r.faultIf(at.child("http.url"), err)
		for key, value := range p.HTTP.Headers {
			if key == "" || !madeOf(key, letters+digits+"!#$%&'*+-.^_`|~") {
				r.fault(at.child("http.headers"), "has the key %q, which is no name for a header", abridge(key))
			} else if strings.ContainsFunc(value, isForbiddenInHeader) {
				r.fault(at.child("http.headers").child(key),
					"has a line break or another control character, which HTTP cannot send")
			}
		}
	case TCPProbe:
		n, isNumber := c.TCP.Port.number()
		inRange := n >= 1 && n <= 65535
		if isNumber && !inRange {
			r.fault(at.child("tcp.port"), "is not from 1 to 65535")
		}
		if _, err := netip.ParseAddr(c.TCP.Host); err != nil && !madeOf(c.TCP.Host, letters+digits+".-_") {
			r.fault(at.child("tcp.host"), "must be a bare name or address, with no brackets, scheme or port")
		}
	case ExecProbe:
		r.warnOfShellSyntax(at.child("exec.command"), c.Exec.Command)
	}
}

// isForbiddenInHeader reports whether r is a control character that the value of an HTTP header cannot hold.
func isForbiddenInHeader(r rune) bool {
	isControl := r < ' ' || r == unicode.MaxASCII
	return isControl && r != '\t'
}

func (r *reporter) warnOfLogTarget(at place, t *LogTarget) {
	parse := ParseHTTPURL
	if t.Type == Syslog {
		parse = ParseSyslogURL
		if t.Trust.CAFile != "" || t.Trust.IsInsecure() {
			r.fault(at, `has "ca-file" or "insecure", but syslog is sent without TLS`)
		}
	}
	_, err := parse(t.Location)
	r.faultIf(at.child("location"), err)
	for key := range t.Labels {
		if t.Type == Loki && !IsLokiLabel(key) {
			r.fault(at.child("labels").child(key),
				`is a name that Loki refuses: use letters, digits and "_", with no digit or "__" first`)
		}
	}
}

// IsLokiLabel reports whether Loki accepts name as the name of a label.
func IsLokiLabel(name string) bool {
	const longest = 1024
	return isVariableName(name) && len(name) <= longest && !strings.HasPrefix(name, "__")
}

// Remarks returns sentences for the daemon's log about what l may say, but probably does not mean.
func (l *Layer) Remarks() (remarks []string) {
	for name, service := range l.Services {
		if name == "all" || name == "default" || name == "none" {
			remarks = append(remarks, fmt.Sprintf("Service name %q is deprecated, as it is also a keyword.", name))
		}
		s := service.Startup
		if s != "" && s != Enabled && s != Disabled {
			remarks = append(remarks, fmt.Sprintf("Service %q is disabled, as its startup is %q and not \"enabled\".",
				name, abridge(string(s))))
		}
	}
	slices.Sort(remarks)
	return remarks
}
