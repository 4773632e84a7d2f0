package watchstate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
)

// view is a service's config together with the contents of its files.
type view struct {
	// parts has the contents of each item, in the order of itemsOf.
	parts []*contents
	// declared has those of the parts that describe declared paths, which do not go into the hash.
	declared  []*contents
	effective *plan.Revision
	// err says why the service cannot start. unreadable names a watched path whose changes will be missed.
	err, unreadable error
}

// newView combines a config with the contents of its items, which are in the order of itemsOf.
func newView(config *plan.Config, parts []*contents) *view {
	v := &view{parts: parts}
	byItem := make(map[item]*contents, len(parts))
	for i, it := range itemsOf(config) {
		byItem[it] = parts[i]
		if it.kind == declaredPath {
			v.declared = append(v.declared, parts[i])
		}
	}
	var files plan.Contents
	files.Env = v.variables(config, byItem)
	files.Watched = v.watched(config, byItem)
	files.Sources = v.sources(config, byItem)
	v.effective = config.With(files)
	v.fail(v.effective.Err)
	return v
}

// fail records why the service cannot start, unless err is nil or a reason is known already.
func (v *view) fail(err error) { v.err = cmp.Or(v.err, err) }

// variables returns the variables of the env files, and over them those of "env-from".
func (v *view) variables(config *plan.Config, byItem map[item]*contents) map[string]string {
	env := make(map[string]string)
	for _, file := range config.EnvFiles {
		part := byItem[item{file.Path, envFile}]
		skipped := file.Optional && safepath.IsMissing(part.err)
		if part.err != nil && !skipped {
			v.fail(fmt.Errorf("env file: %w", part.err))
		}
		maps.Copy(env, part.values)
	}
	for _, variable := range config.EnvFrom {
		part := byItem[item{variable.Path, variableFile}]
		if part.err != nil {
			v.fail(fmt.Errorf("env-from %s: %w", variable.Name, part.err))
			continue
		}
		value, err := variable.Value(part.copied[0].Data)
		if err != nil {
			v.fail(fmt.Errorf("env-from %s: %q %w", variable.Name, variable.Path, err))
		}
		env[variable.Name] = value
	}
	return env
}

// watched returns the digests of the watched files.
func (v *view) watched(config *plan.Config, byItem map[item]*contents) plan.Pairs {
	var watched []plan.Pairs
	for _, pattern := range config.Watch {
		part := byItem[item{pattern, watchPattern}]
		v.fail(part.err)
		if part.unreadable != nil && v.unreadable == nil {
			v.unreadable = fmt.Errorf("service %q: %w", config.Name, part.unreadable)
		}
		watched = append(watched, part.sorted)
	}
	return plan.MergePairs(watched)
}

// sources returns the files of each source that could be read, by declared path.
func (v *view) sources(config *plan.Config, byItem map[item]*contents) map[string][]plan.CopiedFile {
	rules := config.RulesToRead()
	if len(rules) == 0 {
		return nil
	}
	sources := make(map[string][]plan.CopiedFile, len(rules))
	for _, rule := range rules {
		part := byItem[item{rule.Source, copySource}]
		if part.err != nil {
			v.fail(fmt.Errorf("source of %q: %w", rule.Path, part.err))
			continue
		}
		sources[rule.Path] = part.copied
	}
	return sources
}

// differsFrom reports whether anything has changed that Options.Changed must be called for.
func (v *view) differsFrom(old *view) bool {
	if v.effective.Hash != old.effective.Hash || fmt.Sprint(v.err) != fmt.Sprint(old.err) {
		return true
	}
	return !slices.EqualFunc(v.declared, old.declared, (*contents).equal)
}

func (v *view) result() (*plan.Revision, error) {
	if v.err != nil {
		return nil, v.err
	}
	return v.effective, nil
}
