package plan

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Warnings lists what can never work in p. Upstream accepts each of these, so a
// daemon must too. No warning quotes a URL or a header's value.
func (p *Plan) Warnings() Errors {
	r := &reporter{layers: p.Layers}
	for _, name := range slices.Sorted(slices.Values(p.CheckConfigs.Names())) {
		r.warnOfCheck(place{section: checks, name: name}, p.Checks.Get(name), p.CheckConfigs.Get(name))
	}
	for _, config := range p.Configs.All() {
		for _, fault := range config.unset {
			r.fault(fault.at, "%v here, so the daemon's environment must have it", fault.err)
		}
		r.warnOfShortTrial(config, p)
	}
	for name, target := range p.LogTargets.All() {
		if target.InUse() {
			r.warnOfLogTarget(place{section: logTargets, name: name}, target)
		}
	}
	warnings, _ := errors.AsType[Errors](r.errs.Err())
	return warnings
}

func (r *reporter) warnOfShortTrial(config *Config, p *Plan) {
	monitor := config.Update.Monitor
	for _, name := range config.RestartChecks {
		check := p.CheckConfigs.Get(name)
		if check == nil || !config.Update.Rollback || monitor == 0 {
			continue
		}
		// Failures count from some time after the spawn, and the trial from readiness.
		uncounted := max(check.Period, check.StartPeriod)
		if config.Ready.Timed() {
			uncounted = max(0, uncounted-config.Ready.Wait)
		} else if config.Ready.Check == name {
			uncounted = check.Period // its pass has ended the start period
		}
		if needs := uncounted + time.Duration(check.Threshold)*check.Period; needs > monitor {
			r.fault(place{section: services, name: config.Name}.child("update.monitor"),
				"is %s, but check %q can take %s to reach its threshold, so a config that fails it may not be rolled back", monitor, name, needs)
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
			} else if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == unicode.MaxASCII }) {
				r.fault(at.child("http.headers").child(key), "has a line break or another control character, which HTTP cannot send")
			}
		}
	case TCPProbe:
		if n, ok := c.TCP.Port.number(); ok && (n < 1 || n > 65535) {
			r.fault(at.child("tcp.port"), "is not from 1 to 65535")
		}
		if _, err := netip.ParseAddr(c.TCP.Host); err != nil && !madeOf(c.TCP.Host, letters+digits+".-_") {
			r.fault(at.child("tcp.host"), "must be a bare name or address, with no brackets, scheme or port")
		}
	case ExecProbe:
	}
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
			r.fault(at.child("labels").child(key), `is a name that Loki refuses: use letters, digits and "_", with no digit or "__" first`)
		}
	}
}

// IsLokiLabel reports whether Loki takes name for that of a label.
func IsLokiLabel(name string) bool {
	const longest = 1024
	return isVariableName(name) && len(name) <= longest && !strings.HasPrefix(name, "__")
}

// ParseHTTPURL parses the URL of a check, or of a Loki or OpenTelemetry target.
// Its error follows a subject, and quotes nothing, as a URL may hold a token.
func ParseHTTPURL(text string) (*url.URL, error) { return parseURL(text, "http", "https") }

// ParseSyslogURL is ParseHTTPURL for a syslog target.
func ParseSyslogURL(text string) (*url.URL, error) {
	u, err := parseURL(text, "tcp", "udp")
	if err == nil && u.Port() == "" {
		return nil, errors.New("has no port")
	}
	return u, err
}

func parseURL(text, scheme, otherScheme string) (*url.URL, error) {
	if written, _, found := strings.Cut(strings.ToLower(text), "://"); !found || written != scheme && written != otherScheme {
		return nil, fmt.Errorf("does not begin with %s:// or %s://", scheme, otherScheme)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return nil, errors.New("is malformed: look for a bad port, or a character that needs a %-escape")
	case u.Host == "":
		return nil, errors.New("has no host")
	}
	if _, _, err := net.SplitHostPort(u.Host); u.Port() != "" && (err != nil || portNumber(u.Port()) == 0) {
		return nil, errors.New("has no valid port from 1 to 65535")
	}
	return u, nil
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
