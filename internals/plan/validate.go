package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/phrase"
)

// validateLayer checks what can be judged from one layer alone. Rules that need
// the whole plan are checked as it is resolved.
func (r *reporter) validateLayer(layer *Layer, unreadable map[place]bool) {
	validateSection(r, services, layer.Services, unreadable, r.validateService)
	validateSection(r, checks, layer.Checks, unreadable, r.validateCheck)
	validateSection(r, logTargets, layer.LogTargets, unreadable, r.validateLogTarget)
	validateSection(r, workloads, layer.Workloads, unreadable, func(at place, w *Workload) {
		oneOf(r, at.child("override"), w.Override, Merge, Replace)
	})
	oneOf(r, place{section: pairing, key: "mode"}, layer.Pairing.Mode, PairingDisabled, PairingSingle, PairingMultiple)
}

func validateSection[T any, P entry[T]](r *reporter, s section, entries map[string]P, unreadable map[place]bool, validate func(place, P)) {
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

// oneOf checks a value that is either unset or one of a few words.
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
	if s.Command != "" {
		if _, _, err := splitCommand(s.Command); err != nil {
			r.fault(at.child("command"), "%v", err)
		}
	}
	r.validateWords(at.child("preflight"), s.Preflight)
	oneOf(r, at.child("on-success"), s.OnSuccess, Restart, Ignore, Shutdown, FailureShutdown, Exit)
	oneOf(r, at.child("on-failure"), s.OnFailure, Restart, Ignore, Shutdown, SuccessShutdown, Exit)
	for check, action := range s.OnCheckFailure {
		oneOf(r, at.child("on-check-failure").child(check), action, Restart, RestartOnce, Ignore, Shutdown, SuccessShutdown)
	}
	if s.BackoffFactor != nil && !(*s.BackoffFactor >= 1) {
		r.fault(at.child("backoff-factor"), "must be at least 1, not %v", *s.BackoffFactor)
	}
	if s.StopSignal.number() == unix.SIGSTOP {
		r.fault(at.child("stop-signal"), "cannot be SIGSTOP, which ends nothing")
	}
	if n := s.ReloadSignal.number(); n == unix.SIGSTOP || n == unix.SIGKILL {
		r.fault(at.child("reload-signal"), "cannot be %s, which no program can catch", s.ReloadSignal)
	}
	r.validatePatterns(at.child("watch"), s.Watch)
	r.validateUpdate(at, s)
	r.validateLifeCycle(at, s)
	r.validateLimits(at, s)
	if s.EnabledIf != "" && !isVariableName(s.EnabledIf) {
		r.fault(at.child("enabled-if"), "must be the bare name of a variable, not %q", abridge(s.EnabledIf))
	}
	oneOf(r, at.child("type"), s.Type, Simple, Oneshot)
	if s.Ready != nil {
		r.validateReady(at.child("ready"), s.Ready)
	}
	for name := range s.Ports {
		if !isPortName(name) {
			r.fault(at.child("ports").child(name), `must be named by a letter and then letters, digits, "-" or "_"`)
		}
	}
	for _, topic := range s.Notify {
		oneOf(r, at.child("notify"), topic, TopicExit, TopicReady, TopicPorts)
	}
}

func (r *reporter) validatePatterns(at place, patterns []string) {
	for _, pattern := range patterns {
		if _, err := filepath.Match(pattern, ""); err != nil {
			r.fault(at, "has the malformed pattern %q", abridge(pattern))
		} else if strings.Contains(pattern, "**") {
			r.fault(at, `has the pattern %q, but "**" is not supported; name the directory to watch all of it`, abridge(pattern))
		}
	}
}

func (r *reporter) validateReady(at place, ready *Ready) {
	if ready.kinds() > 1 {
		r.fault(at, "must have only one of check, port, notify and delay")
	}
	r.notNegative(at.child("delay"), ready.Delay)
	r.positive(at.child("timeout"), ready.Timeout)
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
		if _, isNumber := c.TCP.Port.number(); !isNumber && !c.TCP.Port.isReference() {
			r.fault(at.child("tcp.port"), "must be a number or a reference such as ${ports.http}, not %q", abridge(string(c.TCP.Port)))
		}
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
			r.fault(at.child("labels"), `has the key %q, but those that begin with "pebble_" are reserved`, abridge(key))
		}
	}
}

func (r *reporter) validateTrust(at place, t Trust) {
	if t.CAFile != "" && !filepath.IsAbs(t.CAFile) {
		r.fault(at.child("ca-file"), "needs an absolute path, not %q", abridge(t.CAFile))
	}
}

func (r *reporter) validateWords(at place, command string) {
	if command == "" {
		return
	}
	if _, err := splitWords(command); err != nil {
		r.fault(at, "%v", err)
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

// Remarks lists what is accepted in l, but is probably not what was meant.
func (l *Layer) Remarks() (remarks []string) {
	for name, service := range l.Services {
		if name == "all" || name == "default" || name == "none" {
			remarks = append(remarks, fmt.Sprintf("Service name %q is deprecated, as it is also a keyword.", name))
		}
		if s := service.Startup; s != "" && s != Enabled && s != Disabled {
			remarks = append(remarks, fmt.Sprintf("Service %q is disabled, as its startup is %q and not \"enabled\".", name, abridge(string(s))))
		}
	}
	slices.Sort(remarks)
	return remarks
}
