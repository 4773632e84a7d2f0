package plan

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/phrase"
)

// validateLayer checks what can be judged from one layer alone. Rules that need
// the whole plan are checked as the plan is resolved. unreadable marks the entries in which the decoder
// has already found a fault.
func (r *reporter) validateLayer(layer *Layer, unreadable map[place]bool) {
	validateSection(r, services, layer.Services, unreadable, r.validateService)
	validateSection(r, checks, layer.Checks, unreadable, r.validateCheck)
	validateSection(r, logTargets, layer.LogTargets, unreadable, r.validateLogTarget)
	validateSection(r, workloads, layer.Workloads, unreadable, func(at place, w *Workload) {
		oneOf(r, at.child("override"), w.Override, Merge, Replace)
	})
	oneOf(r, place{section: pairing, key: "mode"}, layer.Pairing.Mode, PairingDisabled, PairingSingle, PairingMultiple)
}

// validateSection checks the name and the "override" of each entry in a section, and calls validate for the
// rest.
func validateSection[T any, P entry[T]](
	r *reporter, s section, entries map[string]P, unreadable map[place]bool, validate func(place, P),
) {
	for name, e := range entries {
		at := place{section: s, name: name}
		if len(name) > MaxNameLength {
			r.fault(at, "has a name longer than the limit of %d bytes", MaxNameLength)
		}
		if *e.override() == "" && !unreadable[at] {
			r.fault(at, `needs "override: merge" or "override: replace"`)
		}
		if s != workloads {
			oneOf(r, at.child("override"), *e.override(), Merge, Replace, Remove)
		}
		validate(at, e)
	}
}

// oneOf reports a fault unless value is empty or one of the allowed words.
func oneOf[T ~string](r *reporter, at place, value T, allowed ...T) {
	if value == "" || slices.Contains(allowed, value) {
		return
	}
	words := make([]string, len(allowed))
	for i, word := range allowed {
		words[i] = string(word)
	}
	r.fault(at, "must be %s, not %q", phrase.Join(words, "or"), abridge(string(value)))
}

func (r *reporter) validateService(at place, s *Service) {
	switch {
	case at.name == "pebble":
		r.fault(at, "has a name that is reserved for the daemon's own log")
	case strings.HasPrefix(at.name, "-"):
		r.fault(at, `cannot have a name that begins with "-"`)
	}
	r.validateProcess(at, s)
	r.validateStart(at, s)
	r.validateEnd(at, s)
	r.validateUpdate(at, s)
	r.validateProxy(at, s)
	r.validateWorker(at, s)
	r.validateFiles(at.child("files"), s.Files)
	r.validateEnvFrom(at.child("env-from"), s.EnvFrom)
}

// validateProcess checks what a service runs, and with which rights.
func (r *reporter) validateProcess(at place, s *Service) {
	if s.Command != "" {
		_, _, err := splitCommand(s.Command)
		r.faultIf(at.child("command"), err)
	}
	for name := range s.Ports {
		if !isPortName(name) {
			r.fault(at.child("ports").child(name), `must be named by a letter and then letters, digits, "-" or "_"`)
		}
	}
	for name := range s.Limits {
		_, known := resources[name]
		if name == "locks" {
			r.fault(at.child("limits"),
				`cannot set "locks": Linux does not enforce it, and the daemon knows a service's descendants by it`)
		} else if !known {
			r.fault(at.child("limits"), "has the unknown limit %q%s",
				abridge(name), suggest(name, slices.Sorted(maps.Keys(resources))))
		}
	}
	for _, group := range s.Groups {
		r.faultIf(at.child("groups"), checkGroup(group))
	}
}

func checkGroup(group string) error {
	id, err := strconv.ParseInt(group, 10, 64)
	outOfRange := err == nil && !isID(id)
	if group == "" || outOfRange {
		return fmt.Errorf("has %q, which is neither the name nor the id of a group", group)
	}
	return nil
}

// validateStart checks when a service starts, and how it shows that it has.
func (r *reporter) validateStart(at place, s *Service) {
	oneOf(r, at.child("type"), s.Type, Simple, Oneshot)
	if s.EnabledIf != "" {
		r.faultIf(at.child("enabled-if"),
			mustBe(isVariableName(s.EnabledIf), "the bare name of a variable", s.EnabledIf))
	}
	r.positive(at.child("every"), s.Every.literal())
	if s.Cron != "" && !hasVariables(s.Cron) {
		_, err := parseCron(s.Cron)
		r.faultIf(at.child("cron"), err)
	}
	if s.Ready != nil {
		if s.Ready.kinds() > 1 {
			r.fault(at.child("ready"), "must have only one of check, port, notify and delay")
		}
		r.notNegative(at.child("ready.delay"), s.Ready.Delay)
		r.positive(at.child("ready.timeout"), s.Ready.Timeout)
	}
	oneOf(r, at.child("health"), s.Health, LevelReady)
	for _, topic := range s.Notify {
		oneOf(r, at.child("notify"), topic, TopicExit, TopicReady, TopicPorts)
	}
}

// validateEnd checks how a service is stopped, and what follows an exit or a failed check.
func (r *reporter) validateEnd(at place, s *Service) {
	if s.StopSignal.number() == unix.SIGSTOP {
		r.fault(at.child("stop-signal"), "cannot be SIGSTOP, which ends nothing")
	}
	r.validateWords(at.child("stop-command"), s.StopCommand)
	oneOf(r, at.child("stop-mode"), s.StopMode, StopGroup, StopTree, StopLeader)
	r.positive(at.child("job-timeout"), s.JobTimeout)
	oneOf(r, at.child("on-success"), s.OnSuccess, Restart, Ignore, Shutdown, FailureShutdown, Exit)
	oneOf(r, at.child("on-failure"), s.OnFailure, Restart, Ignore, Shutdown, SuccessShutdown, Exit)
	for check, action := range s.OnCheckFailure {
		key := at.child("on-check-failure").child(check)
		oneOf(r, key, action, Restart, RestartOnce, Ignore, Shutdown, SuccessShutdown)
	}
	// The comparison is negated so that NaN is refused too.
	if s.BackoffFactor != nil && !(*s.BackoffFactor >= 1) {
		r.fault(at.child("backoff-factor"), "must be at least 1, not %v", *s.BackoffFactor)
	}
	if limit := s.RestartLimit; limit != nil {
		if limit.Count != nil && *limit.Count < 1 {
			r.fault(at.child("restart-limit.count"), `must be at least 1 (for no restart at all, use "on-failure")`)
		}
		r.positive(at.child("restart-limit.within"), limit.Within)
		oneOf(r, at.child("restart-limit.then"), limit.Then, Fail, Shutdown, Exit)
	}
}

// validateUpdate checks how a service notices a new config, and moves to it.
func (r *reporter) validateUpdate(at place, s *Service) {
	r.validatePatterns(at.child("watch"), s.Watch)
	r.validatePatterns(at.child("watch-restart"), s.WatchRestart)
	r.validateWords(at.child("preflight"), s.Preflight)
	r.positive(at.child("preflight-timeout"), s.PreflightTimeout)
	r.validateWords(at.child("reload-command"), s.ReloadCommand)
	n := s.ReloadSignal.number()
	if n == unix.SIGSTOP || n == unix.SIGKILL {
		r.fault(at.child("reload-signal"), "cannot be %s, which no program can catch", s.ReloadSignal)
	}
	if s.Update != nil {
		oneOf(r, at.child("update.order"), s.Update.Order, StopFirst, JobsFirst, StartFirst)
		oneOf(r, at.child("update.on-failure"), s.Update.OnFailure, Retry, Rollback)
		r.notNegative(at.child("update.monitor"), s.Update.Monitor)
	}
}

func (r *reporter) validatePatterns(at place, patterns []string) {
	for _, pattern := range patterns {
		r.faultIf(at, checkPattern(pattern))
	}
}

func checkPattern(pattern string) error {
	if _, err := filepath.Match(pattern, ""); err != nil {
		return fmt.Errorf("has the malformed pattern %q", abridge(pattern))
	}
	if strings.Contains(pattern, "**") {
		return fmt.Errorf(`has the pattern %q, but "**" is not supported; name the directory to watch all of it`,
			abridge(pattern))
	}
	return nil
}

func (r *reporter) validateCheck(at place, c *Check) {
	oneOf(r, at.child("level"), c.Level, LevelAlive, LevelReady)
	oneOf(r, at.child("startup"), c.Startup, Enabled, Disabled)
	r.positive(at.child("period"), c.Period)
	r.notNegative(at.child("start-period"), c.StartPeriod)
	if c.Timeout != nil && *c.Timeout == 0 {
		r.fault(at.child("timeout"), "must not be zero")
	}
	if c.TCP != nil && c.TCP.Port != "" {
		port := c.TCP.Port
		_, isNumber := port.number()
		valid := isNumber || port.isReference() || port.isByReplica()
		r.faultIf(at.child("tcp.port"), mustBe(valid, "a number or a reference such as ${ports.http}", string(port)))
	}
	if c.HTTP != nil {
		r.validateTrust(at.child("http"), c.HTTP.Trust)
	}
	if c.Exec != nil {
		r.validateWords(at.child("exec.command"), c.Exec.Command)
	}
}

// CheckUsers returns the faults of the exec checks whose account cannot be found.
func (l *Layer) CheckUsers(users Users) Errors {
	r := reporter{layers: []*Layer{l}}
	for name, check := range l.Checks {
		if check.Exec == nil {
			continue
		}
		if _, err := users.find(check.Exec.Account); err != nil {
			r.fault(place{checks, name, "exec"}, "cannot run: %v", err)
		}
	}
	return r.errs
}

func (r *reporter) validateLogTarget(at place, t *LogTarget) {
	oneOf(r, at.child("type"), t.Type, Loki, OpenTelemetry, Syslog)
	r.validateTrust(at, t.Trust)
	for key := range t.Labels {
		if strings.HasPrefix(key, "pebble_") {
			r.fault(at.child("labels"), `has the key %q, but those that begin with "pebble_" are reserved`,
				abridge(key))
		}
	}
}

func (r *reporter) validateTrust(at place, t Trust) {
	if t.CAFile != "" && !filepath.IsAbs(t.CAFile) {
		r.fault(at.child("ca-file"), "needs an absolute path, not %q", abridge(t.CAFile))
	}
}

// validateWords checks that a command, if it is set, can be split into words.
func (r *reporter) validateWords(at place, command Text) {
	if command != "" {
		_, err := splitWords(command)
		r.faultIf(at, err)
	}
}

func (r *reporter) positive(at place, d *time.Duration) {
	if d != nil && *d <= 0 {
		r.fault(at, "must be greater than zero")
	}
}

func (r *reporter) notNegative(at place, d *time.Duration) {
	if d != nil && *d < 0 {
		r.fault(at, "must not be negative")
	}
}
