package daemon

import (
	"errors"
	"net/http"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/checkstate"
	"github.com/pebble/pebble/internals/plan"
)

// health answers probes such as those of Kubernetes. An unhealthy daemon sends status 502 with an ordinary result, and
// not with an error.
func (a *api) health(r *request) error {
	level, err := r.choice("level", "alive", "ready")
	switch {
	case err != nil:
		return err
	case !a.Healthy(plan.Level(level), r.list("names")):
		return r.reply(r.envelope(client.ReplySync, http.StatusBadGateway, client.Health{}))
	}
	return r.sync(client.Health{Healthy: true})
}

func (a *api) checks(r *request) error {
	level, err := r.choice("level", "alive", "ready")
	if err != nil {
		return err
	}
	names := r.list("names")
	var all []client.CheckInfo
	for _, info := range a.Checks.Checks(names) {
		all = append(all, info.CheckInfo)
	}
	ofOuter, err := a.outer.checksBeside(r.Context(), all, names)
	if err != nil {
		return err
	}
	var infos []client.CheckInfo
	for _, info := range append(all, ofOuter...) {
		if level == "" || info.Level == client.CheckLevel(level) {
			infos = append(infos, info)
		}
	}
	return syncList(r, infos)
}

func (a *api) changeChecks(r *request, body client.ChecksRequest) error {
	var startOrStop func(names []string) (changed []string, err error)
	switch body.Action {
	case client.CheckActionStart:
		startOrStop = a.Checks.Start
	case client.CheckActionStop:
		startOrStop = a.Checks.Stop
	default:
		return badRequest("invalid action %q", body.Action)
	}
	if len(body.Checks) == 0 {
		return badRequest("cannot %s checks: no check is named", body.Action)
	}
	changed, err := startOrStop(body.Checks)
	if err != nil {
		return badRequest("cannot %s checks: %v", body.Action, err)
	}
	if body.Action == client.CheckActionStop {
		for _, name := range changed {
			r.audit("sys_monitor_disabled", name, "Stopping a check")
		}
	}
	return r.sync(client.ChecksResult{Changed: changed})
}

// refreshCheck runs a check's probe now, and replies with the result.
func (a *api) refreshCheck(r *request, body client.RefreshRequest) error {
	if body.Name == "" {
		return badRequest("cannot refresh a check: no check is named")
	}
	result, err := a.Checks.Refresh(r.Context(), body.Name)
	if errors.Is(err, checkstate.ErrUnknown) {
		return errorf(http.StatusNotFound, "cannot find check with name %q", body.Name)
	} else if err != nil {
		return err
	}
	return r.sync(result)
}
