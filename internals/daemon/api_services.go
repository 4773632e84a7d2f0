package daemon

import (
	"errors"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/supervise"
)

func (a *api) services(r *request) error {
	services := a.Services.Services(r.list("names"))
	infos := make([]client.ServiceInfo, len(services))
	for i, service := range services {
		infos[i] = service.ServiceInfo
		if r.caller.level != identstate.Admin {
			infos[i].ConfigHash, infos[i].PlanHash = "", "" // a hash could give a short secret away
		}
	}
	return syncList(r, infos)
}

func (a *api) changeServices(r *request) error {
	var body client.ServicesRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	takesNone := body.Action == client.ServiceActionAutostart || body.Action == client.ServiceActionReplan
	if takesNone && len(body.Services) > 0 {
		return badRequest("%s takes no service names", body.Action)
	}
	change, err := a.RequestServices(body.Action, body.Services)
	if err != nil {
		refusal := badRequest("%v", err)
		if errors.Is(err, supervise.ErrNoDefaultServices) {
			refusal.Kind = client.ErrorKindNoDefaultServices
		}
		return refusal
	}
	return r.async(change.ID(), nil)
}

func (a *api) signal(r *request) error {
	var body client.SignalRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	if len(body.Services) == 0 {
		return badRequest("cannot send signal: no service is named")
	}
	if err := a.Services.Signal(body.Signal, body.Services); err != nil {
		return err
	}
	return r.sync(true)
}
