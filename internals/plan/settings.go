package plan

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/account"
)

// A setting is a key that the daemon acts on without reading a service's env files: a schedule, a
// user or group, or a path to read or to listen on. So under "expand-env" a setting takes its
// variables from the daemon's environment alone, once, as the plan is resolved.

var errNeedsExpandEnv = errors.New(`has a variable, which needs "expand-env: true"`)

// useSetting expands the variables in a setting, or in one item of a list, and passes the value to use. If
// the text cannot be expanded, or use refuses the value, the fault is reported or deferred until the service
// starts, and useSetting returns false. Without "expand-env", use gets the text as written.
func (r *resolver) useSetting(s *Service, c *Config, key, written string, use func(value string) error) bool {
	at := place{services, c.Name, key}
	if !s.expands() || !hasVariables(written) {
		err := use(written)
		if err != nil && hasVariables(written) {
			err = errNeedsExpandEnv
		}
		r.faultIf(at, err)
		return err == nil
	}
	environ := r.plan.Environ
	// All the settings of one service share a limit on how many bytes their variables may expand to.
	x := expander{sources: []map[string]string{environ.vars}, spent: r.expandedBytes}
	value, err := x.expand(r.expand(at, written, []string{c.Name}))
	r.expandedBytes = x.spent
	_, unset := errors.AsType[unsetError](err)
	malformed := err != nil && !unset
	if err == nil && value == "" {
		// An empty value is refused because an empty user, for example, would mean the daemon's own user.
		err = errors.New("is empty once it is expanded")
	} else if err == nil {
		err = use(value)
	}
	// The variable that turns a service off is often the one that a setting uses, so a service that is turned
	// off may lack variables.
	turnedOff := !environ.enables(s)
	// The environment is "guessed" when layers are validated outside the daemon, whose real environment may
	// differ.
	mayBeSetLater := unset && environ.Guessed
	lacksVariable := unset && !turnedOff && !mayBeSetLater
	cannotExpand := malformed || lacksVariable
	switch {
	case err == nil:
		return true
	case cannotExpand && mayBeMissing(key, written) && use(written) == nil:
		// Earlier releases took such a path as plain text, and the service ran. It must go on running.
		if len(c.keptAsText) < maxErrors {
			c.keptAsText = append(c.keptAsText, &keyError{at, explainUnset(err, key, s.Environment)})
		}
		return true
	case malformed:
		r.faultIf(at, err)
	case turnedOff || mayBeSetLater:
		c.deferFault(&keyError{at, explainUnset(err, key, s.Environment)})
	default:
		r.faultIf(at, explainUnset(err, key, s.Environment))
	}
	return false
}

// mayBeMissing reports whether a service can run even if the path in a setting does not exist.
func mayBeMissing(key, written string) bool {
	isOptionalFile := key == "env-files" && strings.HasPrefix(written, "-")
	return isOptionalFile || key == "watch" || key == "watch-restart" || key == "creates"
}

// resolveSchedule resolves a oneshot service's "every" or "cron". No error quotes an expanded value.
func (r *resolver) resolveSchedule(s *Service, c *Config) {
	if every := s.Every.literal(); every != nil {
		c.Schedule = &Schedule{Every: *every}
	} else if s.Every != "" {
		r.useSetting(s, c, "every", string(s.Every), func(value string) error {
			every, err := time.ParseDuration(value)
			if err != nil || every <= 0 {
				return errors.New("must expand to a duration that is greater than zero and has a unit, such as 1m30s")
			}
			c.Schedule = &Schedule{Every: every}
			return nil
		})
	} else if s.Cron != "" {
		r.useSetting(s, c, "cron", s.Cron, func(line string) (err error) {
			c.Schedule, err = parseCron(line)
			if errors.Is(err, errCronForm) && hasVariables(s.Cron) {
				return fmt.Errorf("is no cron line once it is expanded: it %w", errCronForm)
			}
			return err
		})
	}
}

// resolveAccount returns a service's own user and group.
func (r *resolver) resolveAccount(s *Service, c *Config) (spec account.Spec) {
	spec.User, spec.UserID = r.resolveNameAndID(s, c, "user", s.Account.User, s.Account.UserID)
	spec.Group, spec.GroupID = r.resolveNameAndID(s, c, "group", s.Account.Group, s.Account.GroupID)
	return spec
}

// resolveNameAndID resolves "user" and "user-id", or "group" and "group-id". If either cannot be expanded,
// its text as written is returned as the name. Looking up that name fails, whereas an empty name would run
// the service as the daemon's own user.
func (r *resolver) resolveNameAndID(s *Service, c *Config, key, name string, writtenID ID) (_ string, id *int) {
	r.useSetting(s, c, key, name, func(value string) error {
		name = value
		return nil
	})
	if writtenID == "" {
		return name, nil
	}
	if n, isLiteral := writtenID.number(); isLiteral {
		return name, &n
	}
	filled := r.useSetting(s, c, key+"-id", string(writtenID), func(value string) error {
		n, err := strconv.Atoi(value)
		if err != nil || !isID(int64(n)) {
			return fmt.Errorf("must expand to the id of a %s, which is a whole number from 0 up", key)
		}
		id = &n
		return nil
	})
	if !filled {
		return string(writtenID), nil
	}
	return name, id
}

// isID reports whether the kernel accepts n as the id of a user or a group.
func isID(n int64) bool { return n >= 0 && n < math.MaxUint32 }

// resolveGroups resolves a service's supplementary groups.
func (r *resolver) resolveGroups(s *Service, c *Config) {
	for _, written := range unique(s.Groups) {
		r.useSetting(s, c, "groups", written, func(group string) error {
			c.Groups = append(c.Groups, group)
			return checkGroup(group)
		})
	}
	c.Groups = slices.Compact(slices.Sorted(slices.Values(c.Groups)))
}

// resolveFiles resolves the paths of a service's env files and watched files.
func (r *resolver) resolveFiles(s *Service, c *Config) {
	for _, written := range s.EnvFiles {
		r.useSetting(s, c, "env-files", written, func(item string) error {
			path, optional := strings.CutPrefix(item, "-")
			path, err := r.absolute(c.Name, s, path)
			if err == nil {
				c.EnvFiles = append(c.EnvFiles, EnvFile{path, optional})
			}
			return err
		})
	}
	c.watchRestart = r.resolvePatterns(s, c, "watch-restart", s.WatchRestart)
	c.Watch = append(r.resolvePatterns(s, c, "watch", s.Watch), c.watchRestart...)
}

// resolvePatterns returns the items of "watch" or "watch-restart", expanded and made absolute.
func (r *resolver) resolvePatterns(s *Service, c *Config, key string, items []string) (patterns []string) {
	for _, written := range unique(items) {
		r.useSetting(s, c, key, written, func(pattern string) error {
			if err := checkPattern(pattern); err != nil {
				return err
			}
			pattern, err := r.absolute(c.Name, s, pattern)
			if err == nil {
				patterns = append(patterns, pattern)
			}
			return err
		})
	}
	return patterns
}

// absolute resolves a path against the service's working directory. It never falls back on the daemon's
// working directory, as that would make the hash of the service's config differ from one machine to the
// next.
func (r *resolver) absolute(name string, s *Service, path string) (string, error) {
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	dir := r.baseDir(name, s)
	switch {
	case s.Replicas != "" && strings.Contains(s.WorkingDir, replicaReference):
		return "", fmt.Errorf(`has the path %q, which must be absolute, as each copy has its own "working-dir"`,
			abridge(path))
	case path != "" && filepath.IsAbs(dir):
		return filepath.Join(dir, path), nil
	case dir == "" && s.WorkingDir != "":
		return "", fmt.Errorf(`has the path %q, which must be absolute, as env files may change "working-dir"`,
			abridge(path))
	}
	return "", fmt.Errorf(`has the path %q, which must be absolute, or relative to an absolute "working-dir"`,
		abridge(path))
}
