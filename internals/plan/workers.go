package plan

import (
	"slices"
	"strconv"
	"time"

	"gopkg.in/yaml.v3"
)

// This file has the keys for workers that leak, hang or exit oddly: "memory-limit", "watchdog", "max-lifetime" and
// "success-codes".

const (
	// minMemoryLimit catches a size whose unit was left out, with which the service would be replaced without end.
	minMemoryLimit = 1 << 20
	// minWorkerTime does the same for "watchdog" and "max-lifetime".
	minWorkerTime = 100 * time.Millisecond
)

// MemorySize is a "memory-limit" as written, such as 512MiB. With 0, a layer turns off what a lower one has set.
type MemorySize string

func (m MemorySize) check() error {
	bytes, valid := parseSize(string(m))
	isPlausible := bytes == 0 || bytes >= minMemoryLimit
	return mustBe(valid && isPlausible, "a whole size from 1MiB up, such as 512MiB or 2GiB, or 0 for none", string(m))
}

// ExitCode is an item of "success-codes", in decimal.
type ExitCode string

func (e *ExitCode) fromYAML(node *yaml.Node) error {
	n, err := decodeInt(node)
	*e = ExitCode(strconv.Itoa(n))
	return mustBe(err == nil && n >= 0 && n <= 255, "an exit code from 0 to 255", node.Value)
}

// MarshalYAML prints the code as a number, and not as a quoted string.
func (e ExitCode) MarshalYAML() (any, error) { return PortRef(e).MarshalYAML() }

func (e ExitCode) number() (int, bool) { return PortRef(e).number() }

// IsSuccess reports whether an exit code counts as success for the service.
func (c *Config) IsSuccess(code int) bool {
	if c.successCodes == nil {
		return code == 0
	}
	return slices.Contains(c.successCodes, code)
}

// validateWorker checks what one layer says of a service's watchdog and lifetime.
func (r *reporter) validateWorker(at place, s *Service) {
	check := func(key string, d *time.Duration) {
		if d != nil && *d != 0 && *d < minWorkerTime {
			r.fault(at.child(key), "must be at least %s, or 0s for none", minWorkerTime)
		}
	}
	check("watchdog", s.Watchdog)
	check("max-lifetime", s.MaxLifetime)
}

func (r *resolver) resolveWorker(at place, s *Service, c *Config) {
	// The size was validated when its layer was parsed, and no size is 0.
	c.MemoryLimit, _ = parseSize(string(s.MemoryLimit))
	c.Watchdog = orDefault(s.Watchdog, 0)
	c.MaxLifetime = orDefault(s.MaxLifetime, 0)
	for _, written := range s.SuccessCodes {
		code, _ := written.number()
		c.successCodes = append(c.successCodes, code)
	}
	refuseForJob := func(key string, isSet bool, instead string) {
		if isSet && c.Job {
			r.fault(at.child(key), "does not apply to a oneshot, which is never replaced (use %q)", instead)
		}
	}
	refuseForJob("memory-limit", c.MemoryLimit > 0, "limits")
	refuseForJob("watchdog", c.Watchdog > 0, "job-timeout")
	refuseForJob("max-lifetime", c.MaxLifetime > 0, "job-timeout")
}
