package daemon

import (
	"net/http"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/plan"
)

func (a *api) systemInfo(r *request) error { return r.sync(a.info) }

func (a *api) health(r *request) error {
	level, err := r.level()
	if err != nil {
		return err
	}
	reply := client.Envelope[any]{Type: client.ReplySync, StatusCode: http.StatusOK, Result: client.Health{Healthy: true}}
	if !a.Healthy(level, r.list("names")) {
		reply.StatusCode, reply.Result = http.StatusBadGateway, client.Health{}
	}
	return r.reply(reply)
}

func (r *request) level() (plan.Level, error) {
	switch level := plan.Level(r.query.Get("level")); level {
	case "", plan.LevelAlive, plan.LevelReady:
		return level, nil
	default:
		return "", badRequest("level must be alive or ready, not %q", level)
	}
}

func (a *api) status(r *request) error  { return r.sync(a.Status()) }
func (a *api) history(r *request) error { return syncList(r, a.State.History(r.list("services"))) }
func (a *api) ports(r *request) error {
	return syncList(r, a.Ports.List(a.Plans.Plan(), r.list("services")))
}

func (a *api) processes(r *request) error {
	processes, err := a.Processes.List(r.list("services"), r.caller.level == identstate.Admin)
	if err != nil {
		return err
	}
	return syncList(r, processes)
}
