package servstate

import (
	"maps"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// processSpec is how argv runs as the service would: with its user, environment
// and directory. extra is laid over the declared variables.
func processSpec(config *plan.Effective, argv []string, extra map[string]string) (process.Spec, error) {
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
		Argv: argv, Env: process.Environ(vars), Dir: config.WorkingDir, Account: user, Umask: config.Umask,
		Service: config.Name, Follow: !config.Job,
		Scope: map[plan.StopMode]process.Scope{plan.StopTree: process.ScopeTree, plan.StopLeader: process.ScopeLeader}[config.StopMode],
	}
	for _, limit := range config.Limits {
		spec.Limits = append(spec.Limits, process.Limit(limit))
	}
	spec.Groups, err = user.Groups(config.Groups, config.AccountGroups)
	return spec, err
}
