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
	if user != nil && user.Name != "" {
		for key, value := range map[string]string{"HOME": user.Home, "USER": user.Name} {
			if vars[key] == "" {
				vars[key] = value
			}
		}
	}
	return process.Spec{Argv: argv, Env: process.Environ(vars), Dir: config.WorkingDir, Account: user}, nil
}

func (o *owner) spawn(config *plan.Effective) error {
	opts := &o.manager.opts
	o.notify.close()
	o.notify = nil
	var extra map[string]string
	if config.Ready.Kind == plan.ReadyByNotify {
		socket, err := newNotifySocket()
		if err != nil {
			return err
		}
		o.notify, extra = socket, map[string]string{"NOTIFY_SOCKET": socket.address()}
	}
	spec, err := processSpec(config, config.Argv, extra)
	if err != nil {
		return err
	}
	if o.notify != nil && spec.Account != nil {
		o.notify.uid = spec.Account.UID
	}
	capture, err := opts.Logs.Capture(config.Name)
	if err != nil {
		return err
	}
	defer capture.Start()
	spec.Stdout, spec.Stderr = capture.File(), capture.File()
	p, err := opts.Reaper.Start(spec)
	if err != nil {
		return err
	}
	o.process, o.capture = p, capture
	return nil
}
