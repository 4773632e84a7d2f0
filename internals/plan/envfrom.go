package plan

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// This file has the rules of "env-from", which sets a variable from the contents of a file.

// MaxVariableSize is the kernel's limit on one "NAME=value" of an environment, with its final NUL.
const MaxVariableSize = 128 << 10

// ErrVariableTooLarge completes a sentence about a file of "env-from".
var ErrVariableTooLarge = errors.New("is larger than the kernel's limit of 128 KiB for a variable")

// FileVariable is an entry of "env-from".
type FileVariable struct {
	Name string
	// Path is absolute and clean.
	Path string
}

// Value returns the variable's value, given the contents of its file. The error completes a sentence about the
// file, and never quotes the contents.
func (v FileVariable) Value(contents string) (string, error) {
	value := strings.TrimSuffix(contents, "\n")
	switch {
	case len(v.Name)+len("=")+len(value)+len("\x00") > MaxVariableSize:
		return "", ErrVariableTooLarge
	case strings.ContainsRune(value, 0):
		return "", errors.New("has a NUL byte, which no variable can hold")
	}
	return value, nil
}

// readsVariables reports whether files supply some of the variables of s, through "env-files" or "env-from".
func (s *Service) readsVariables() bool { return len(s.EnvFiles)+len(s.EnvFrom) > 0 }

// ReadsVariables reports whether files supply some of the service's variables, through "env-files" or "env-from".
func (c *Config) ReadsVariables() bool { return len(c.EnvFiles)+len(c.EnvFrom) > 0 }

func (r *reporter) validateEnvFrom(at place, paths map[string]string) {
	for name := range paths {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			// Whatever follows an "=" may be a value that was written here by mistake, so the name is not quoted.
			r.fault(at, `has a name that is empty, or holds "=" or a NUL; write NAME: PATH`)
		}
	}
}

// resolveEnvFrom resolves the paths of a service's "env-from".
func (r *resolver) resolveEnvFrom(s *Service, c *Config) {
	for _, name := range slices.Sorted(maps.Keys(s.EnvFrom)) {
		r.useSetting(s, c, "env-from."+name, s.EnvFrom[name], func(written string) error {
			path, err := r.filePath(c.Name, s, written)
			if err == nil {
				c.EnvFrom = append(c.EnvFrom, FileVariable{name, path})
			}
			return err
		})
	}
}
