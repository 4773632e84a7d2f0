package servstate

import (
	"context"
	"maps"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// processSpec returns the Spec that runs argv with a service's user, environment, directory and
// limits. The variables in extra override those that the service declares.
func processSpec(config *plan.Revision, argv []string, extra map[string]string) (process.Spec, error) {
	user, err := config.Account.Resolve()
	if err != nil {
		return process.Spec{}, err
	}
	vars := make(map[string]string, len(config.Environment))
	maps.Copy(vars, config.Environment)
	maps.Copy(vars, extra)
	process.SetPWD(vars, config.WorkingDir, config.Environment)
	if user != nil && user.Name != "" {
		for key, value := range map[string]string{"HOME": user.Home, "USER": user.Name} {
			if vars[key] == "" {
				vars[key] = value
			}
		}
	}
	spec := process.Spec{
		Argv:    argv,
		Env:     process.Environ(vars),
		Dir:     config.WorkingDir,
		Account: user,
		Umask:   config.Umask,
		Service: config.Name,
		Follow:  !config.Job,
	}
	switch config.StopMode {
	case plan.StopTree:
		spec.Scope = process.ScopeTree
	case plan.StopLeader:
		spec.Scope = process.ScopeLeader
	}
	for _, limit := range config.Limits {
		spec.Limits = append(spec.Limits, process.Limit(limit))
	}
	spec.Groups, err = user.Groups(config.Groups, config.AccountGroups)
	return spec, err
}

// CheckStart returns the error with which a spawn of a revision is known to fail, such as that of a missing program.
func CheckStart(ctx context.Context, revision *plan.Revision) error {
	if revision.Err != nil {
		return revision.Err
	}
	spec, err := processSpec(revision, revision.Argv, nil)
	if err != nil {
		return err
	}
	return process.Check(ctx, spec)
}
