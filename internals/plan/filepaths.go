package plan

import (
	"cmp"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// This file keeps the paths that the daemon writes apart from one another, and from the paths that it reads.
// If it read what it wrote, each write would give a new revision, which would be written in turn.

// TemporaryPrefix begins the name of each file that the daemon is about to rename over a declared file.
const TemporaryPrefix = ".pebble-staged-"

// IsTemporary reports whether the last element of a path is named like the daemon's temporary files.
func IsTemporary(path string) bool { return strings.HasPrefix(filepath.Base(path), TemporaryPrefix) }

// selfAndParents yields a clean absolute path, and then each directory above it but the root.
func selfAndParents(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for len(path) > 1 && yield(path) {
			path = filepath.Dir(path)
		}
	}
}

// isBelow reports whether path is inside dir. Both are clean, and dir is not the root.
func isBelow(path, dir string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && strings.HasPrefix(rest, "/")
}

// declaredPath is a path under "files", with the service that declares it.
type declaredPath struct{ service, path string }

// declaredPaths is a set of declared paths, none of which is inside another.
type declaredPaths struct {
	byPath map[string]declaredPath
	// byParent has one of the paths below each directory that has any.
	byParent map[string]declaredPath
}

func newDeclaredPaths() declaredPaths {
	return declaredPaths{make(map[string]declaredPath), make(map[string]declaredPath)}
}

func (d declaredPaths) add(declared declaredPath) {
	d.byPath[declared.path] = declared
	for dir := range selfAndParents(filepath.Dir(declared.path)) {
		d.byParent[dir] = declared
	}
}

// overlap finds a declared path that is the given one, is above it or is below it. relation is the verb that
// says which, with the given path as its subject. It is "" if there is no such path.
func (d declaredPaths) overlap(path string) (other declaredPath, relation string) {
	if other, found := d.byPath[path]; found {
		return other, "is"
	}
	if other, found := d.byParent[path]; found {
		return other, "contains"
	}
	for dir := range selfAndParents(path) {
		if other, found := d.byPath[dir]; found {
			return other, "lies inside"
		}
	}
	return declaredPath{}, ""
}

// checkDeclaredPaths reports the declared paths that overlap one another, or a path that a service reads.
func (r *resolver) checkDeclaredPaths() {
	declared := newDeclaredPaths()
	for _, d := range r.declaredPathsOldestFirst() {
		if other, relation := declared.overlap(d.path); relation != "" {
			r.fault(place{services, d.service, filesPrefix + d.path}, "%s the path %q, which service %q declares too",
				relation, abridge(other.path), abridge(other.service))
			continue
		}
		declared.add(d)
	}
	if len(declared.byPath) == 0 {
		return
	}
	for name, config := range r.plan.Configs {
		refuseOverlap := func(at place, path string) {
			if other, relation := declared.overlap(path); relation != "" {
				r.fault(at, `%s the path %q, which service %q declares under "files"; `+
					"the daemon cannot read a config from a file that it writes",
					relation, abridge(other.path), abridge(other.service))
			}
		}
		for _, rule := range config.Files {
			if rule.Source != "" {
				refuseOverlap(rule.place(name).child("source"), rule.Source)
			}
		}
		for _, file := range config.EnvFiles {
			refuseOverlap(place{services, name, "env-files"}, file.Path)
		}
		for _, variable := range config.EnvFrom {
			refuseOverlap(place{services, name, "env-from." + variable.Name}, variable.Path)
		}
	}
}

// declaredPathsOldestFirst lists the paths that the previous plan had before the new ones, so that a clash is
// reported at the entry that brought it.
func (r *resolver) declaredPathsOldestFirst() []declaredPath {
	withFiles := make(map[string]*Config)
	for name, config := range r.plan.Configs {
		if len(config.Files) > 0 {
			withFiles[name] = config
		}
	}
	var kept, added []declaredPath
	for _, name := range slices.Sorted(maps.Keys(withFiles)) {
		old := r.old.Configs[name]
		for _, rule := range withFiles[name].Files {
			if old != nil && old.declares(rule.Path) {
				kept = append(kept, declaredPath{name, rule.Path})
			} else {
				added = append(added, declaredPath{name, rule.Path})
			}
		}
	}
	return append(kept, added...)
}

// declares reports whether a path is one of the entries of c's "files".
func (c *Config) declares(path string) bool {
	_, found := slices.BinarySearchFunc(c.Files, path, func(rule FileRule, path string) int {
		return cmp.Compare(rule.Path, path)
	})
	return found
}

// withoutOwnWrites returns the watched paths that the daemon's own writes for c do not change. A directory
// above a declared path is left out too: it is listed only while it is missing, and the daemon will make it.
func (c *Config) withoutOwnWrites(watched Pairs) Pairs {
	if len(watched) == 0 {
		return watched
	}
	declared := newDeclaredPaths()
	for _, rule := range c.Files {
		declared.add(declaredPath{c.Name, rule.Path})
	}
	isOwn := func(file pair) bool {
		if IsTemporary(file.key) {
			return true
		}
		if len(c.Files) == 0 {
			return false
		}
		_, relation := declared.overlap(file.key)
		return relation != ""
	}
	if !slices.ContainsFunc(watched, isOwn) {
		// Services that watch the same files share one list, so it is copied only if it must change.
		return watched
	}
	return slices.DeleteFunc(slices.Clone(watched), isOwn)
}
