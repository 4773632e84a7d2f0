package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"gopkg.in/yaml.v3"
)

// resources are the rlimits by their usual names. Linux ignores "locks", and the
// daemon marks descendants with it.
var resources = map[string]int{
	"as": unix.RLIMIT_AS, "core": unix.RLIMIT_CORE, "cpu": unix.RLIMIT_CPU, "data": unix.RLIMIT_DATA,
	"fsize": unix.RLIMIT_FSIZE, "memlock": unix.RLIMIT_MEMLOCK, "msgqueue": unix.RLIMIT_MSGQUEUE, "nice": unix.RLIMIT_NICE,
	"nofile": unix.RLIMIT_NOFILE, "nproc": unix.RLIMIT_NPROC, "rss": unix.RLIMIT_RSS, "rtprio": unix.RLIMIT_RTPRIO,
	"rttime": unix.RLIMIT_RTTIME, "sigpending": unix.RLIMIT_SIGPENDING, "stack": unix.RLIMIT_STACK,
}

// Limit is a resolved item of "limits". Resource is the RLIMIT constant for Name.
type Limit struct {
	Name       string
	Resource   int
	Soft, Hard uint64
}

// Bounds is a limit as written: one number, or SOFT:HARD.
type Bounds string

func (b *Bounds) fromYAML(node *yaml.Node) error {
	if *b = Bounds(node.Value); *b == "" {
		return nil // a removal, as a saved layer has it
	}
	_, _, err := b.parse()
	return err
}

// MarshalYAML keeps a number a number, and a removal a null.
func (b Bounds) MarshalYAML() (any, error) {
	if b == "" {
		return (*string)(nil), nil
	}
	return PortRef(b).MarshalYAML()
}

func (b Bounds) parse() (soft, hard uint64, err error) {
	number := func(text string) (uint64, error) {
		if text == "unlimited" || text == "infinity" {
			return unix.RLIM_INFINITY, nil
		}
		return strconv.ParseUint(text, 10, 63)
	}
	first, second, isPair := strings.Cut(string(b), ":")
	if !isPair {
		second = first
	}
	soft, softErr := number(first)
	hard, hardErr := number(second)
	switch {
	case softErr != nil || hardErr != nil:
		err = fmt.Errorf("must be a whole number, unlimited, or two of those as SOFT:HARD, not %q", abridge(string(b)))
	case soft > hard:
		err = errors.New("has a soft limit above its hard limit")
	}
	return soft, hard, err
}

// Umask is a umask as written, in octal.
type Umask string

func (u *Umask) fromYAML(node *yaml.Node) error {
	if *u = Umask(node.Value); *u != "" && u.bits() == nil {
		return fmt.Errorf(`must be a number in octal, from "000" to "777", not %q`, abridge(node.Value))
	}
	return nil
}

// bits returns nil for an empty or invalid umask.
func (u Umask) bits() *int {
	n, err := strconv.ParseUint(strings.TrimPrefix(string(u), "0o"), 8, 9)
	if err != nil {
		return nil
	}
	return new(int(n))
}

func (r *reporter) validateLimits(at place, s *Service) {
	for name := range s.Limits {
		if _, known := resources[name]; name == "locks" {
			r.fault(at.child("limits"), `cannot set "locks": Linux does not enforce it, and the daemon knows a service's descendants by it`)
		} else if !known {
			r.fault(at.child("limits"), "has the unknown limit %q%s", abridge(name), suggest(name, slices.Sorted(maps.Keys(resources))))
		}
	}
	for _, group := range s.Groups {
		id, err := strconv.ParseInt(group, 10, 64)
		outOfRange := err == nil && (id < 0 || id >= 1<<32-1)
		if group == "" || outOfRange {
			r.fault(at.child("groups"), "has %q, which is neither the name nor the id of a group", group)
		}
	}
}

// resolveLimits settles what the process may do, beyond who it runs as.
func resolveLimits(s *Service, c *Config) {
	c.Groups = slices.Compact(slices.Sorted(slices.Values(s.Groups)))
	c.AccountGroups = orDefault(s.AccountGroups, false)
	c.Umask = s.Umask.bits()
	for _, name := range slices.Sorted(maps.Keys(s.Limits)) {
		if soft, hard, err := s.Limits[name].parse(); err == nil { // otherwise a null has removed it
			c.Limits = append(c.Limits, Limit{name, resources[name], soft, hard})
		}
	}
}
