package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/sorting"
)

// This file takes the entries of a service's "files" from the form in which they are written to FileRules.

// FileEntry is an entry of "files", as written. FileRule is its resolved form.
type FileEntry struct {
	// Content is a pointer because an empty content is valid, and gives an empty file.
	Content *Text    `yaml:"content,omitempty"`
	Source  string   `yaml:"source,omitempty"`
	Expand  *bool    `yaml:"expand,omitempty"`
	Mode    FileMode `yaml:"mode,omitempty"`
	User    string   `yaml:"user,omitempty"`
	Group   string   `yaml:"group,omitempty"`
}

// FileMode is the "mode" of a declared file as written, in octal.
type FileMode string

// bits returns nil for an empty or invalid mode.
func (m FileMode) bits() *fs.FileMode {
	// A mode has the same form and range as a umask.
	bits := Umask(m).bits()
	if bits == nil {
		return nil
	}
	return new(fs.FileMode(*bits))
}

func (m FileMode) check() error {
	return mustBe(m.bits() != nil, `a number in octal from "000" to "777", with no setuid, setgid or sticky bit`,
		string(m))
}

// FileRule says what the daemon writes at one declared path.
type FileRule struct {
	// Path is absolute and clean.
	Path string
	// Source is the absolute path of a file or directory to copy. If it is empty, the file holds Content.
	Source string
	// Content is not expanded yet. It may be secret, so it must never be logged.
	Content string
	Expand  bool
	// Mode is nil if the entry leaves the mode to its default.
	Mode *fs.FileMode
	// Owner may name a group without a user, in which case the user is the daemon's own.
	Owner account.Spec
}

// place returns the key of the rule in the layers of a service.
func (rule FileRule) place(service string) place {
	return place{services, service, filesPrefix + rule.Path}
}

// validateFiles checks the entries of "files". An entry is replaced whole in a merge, so each must be complete.
func (r *reporter) validateFiles(at place, entries map[string]*FileEntry) {
	for path, entry := range entries {
		if entry == nil {
			continue
		}
		switch {
		case entry.Content != nil && entry.Source != "":
			r.fault(at.child(path), `must have only one of "content" and "source"`)
		case entry.Content == nil && entry.Source == "":
			r.fault(at.child(path), `needs "content" or "source" (to remove the entry, write null)`)
		}
	}
}

// withoutRemovedEntries returns s without the entries of "files", "env-from" and "proxy" that a layer removed.
func (s *Service) withoutRemovedEntries() *Service {
	if len(s.Files)+len(s.EnvFrom)+len(s.Proxy) == 0 {
		return s
	}
	done := *s
	done.Files = withoutZeros(s.Files)
	done.EnvFrom = withoutZeros(s.EnvFrom)
	done.Proxy = withoutZeros(s.Proxy)
	return &done
}

// withoutZeros returns a copy of a map without its zero values, or nil if that leaves nothing.
func withoutZeros[V comparable](values map[string]V) map[string]V {
	var zero V
	kept := maps.Clone(values)
	maps.DeleteFunc(kept, func(_ string, value V) bool { return value == zero })
	if len(kept) == 0 {
		return nil
	}
	return kept
}

// resolveFileRules resolves a service's "files". It must follow resolveVariables, as the contents are checked
// against the service's expanded environment.
func (r *resolver) resolveFileRules(s *Service, c *Config) {
	if len(s.Files) == 0 {
		return
	}
	if len(s.Files) > MaxFiles {
		r.faultIf(place{services, c.Name, "files"}, ErrTooManyFiles)
		return
	}
	for _, written := range slices.Sorted(maps.Keys(s.Files)) {
		if rule, ok := r.resolveFileRule(s, c, written); ok {
			c.Files = append(c.Files, rule)
		}
	}
	sorting.Sort(c.Files, func(a, b FileRule) int { return strings.Compare(a.Path, b.Path) })
	r.resolveFileScope(c)
	r.checkContents(s, c)
}

// resolveFileRule resolves the entry whose path is written so. If ok is false, a fault has been reported, or
// deferred until the service starts.
func (r *resolver) resolveFileRule(s *Service, c *Config, written string) (rule FileRule, ok bool) {
	entry := s.Files[written]
	key := filesPrefix + written
	rule = FileRule{
		Content: string(orDefault(entry.Content, "")),
		Expand:  orDefault(entry.Expand, false),
		Mode:    entry.Mode.bits(),
	}
	hasPath := r.useSetting(s, c, key, written, func(path string) (err error) {
		rule.Path, err = r.filePath(c.Name, s, path)
		return err
	})
	hasSource := entry.Source == "" || r.useSetting(s, c, key+".source", entry.Source, func(path string) (err error) {
		rule.Source, err = r.filePath(c.Name, s, path)
		return err
	})
	hasUser := r.useSetting(s, c, key+".user", entry.User, func(user string) (err error) {
		rule.Owner.User, rule.Owner.UserID, err = nameOrID(user)
		return err
	})
	hasGroup := r.useSetting(s, c, key+".group", entry.Group, func(group string) (err error) {
		rule.Owner.Group, rule.Owner.GroupID, err = nameOrID(group)
		return err
	})
	return rule, hasPath && hasSource && hasUser && hasGroup
}

// filePath makes a path of "files" or "env-from" absolute, and refuses one that the daemon cannot use.
func (r *resolver) filePath(service string, s *Service, written string) (string, error) {
	path, err := r.absolute(service, s, written)
	switch {
	case err != nil:
		return "", err
	case path == "/":
		return "", errors.New("cannot be the root directory")
	case strings.ContainsRune(path, 0) || !utf8.ValidString(path):
		// The paths are saved as JSON, which would alter bytes that are not UTF-8.
		return "", errors.New("has a path with a NUL, or with bytes that are not UTF-8")
	case IsTemporary(path):
		return "", fmt.Errorf("has the name %q, which is reserved for the daemon's temporary files",
			abridge(filepath.Base(path)))
	}
	return path, nil
}

// nameOrID reads the "user" or "group" of a declared file, in which a number is an id.
func nameOrID(text string) (name string, id *int, err error) {
	n, isNumber := ID(text).number()
	if !isNumber {
		return text, nil, nil
	}
	return "", &n, mustBe(isID(int64(n)), "a name, or an id from 0 up", text)
}

// checkContents reports the faults in the entries with "content" that can be known before any file is read.
func (r *resolver) checkContents(s *Service, c *Config) {
	environ := r.plan.Environ
	builder := c.newFileBuilder(c.Env, c.WorkingDir)
	for _, rule := range c.Files {
		if rule.Source != "" {
			continue
		}
		err := builder.add(rule, nil)
		_, unset := errors.AsType[unsetError](err)
		mayDefer := environ.Guessed || !environ.enables(s)
		switch {
		case unset && s.readsVariables():
			// A file may set the variable, which will be known when the files are read.
		case unset && mayDefer:
			c.deferFault(&keyError{rule.place(c.Name), err})
		case errors.Is(err, ErrFilesTooLarge):
			// Every further entry would repeat this fault.
			r.faultIf(rule.place(c.Name), err)
			return
		default:
			r.faultIf(rule.place(c.Name), err)
		}
	}
}

// warnOfUnexpandedFiles warns of each ${NAME} under "files" that stays as text.
func (r *reporter) warnOfUnexpandedFiles(at place, s *Service) {
	setting := expansion{onRequest: true}
	for _, path := range slices.Sorted(maps.Keys(s.Files)) {
		entry, here := s.Files[path], at.child(path)
		r.searchText(here, path, setting, s.expands())
		r.searchText(here.child("source"), entry.Source, setting, s.expands())
		r.searchText(here.child("user"), entry.User, setting, s.expands())
		r.searchText(here.child("group"), entry.Group, setting, s.expands())
		// A script has variables of its own, so "expand: false" is taken to mean that the text is as intended.
		if entry.Content != nil && entry.Expand == nil {
			r.searchText(here.child("content"), string(*entry.Content), expansion{content: true}, false)
		}
	}
}
