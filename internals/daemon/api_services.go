package daemon

import (
	"errors"
	"strings"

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
			// The hashes cover the environment, so a short secret could be found from them by trying every value.
			infos[i].ConfigHash = ""
			infos[i].PlanHash = ""
		}
	}
	return syncList(r, infos)
}

func (a *api) changeServices(r *request, body client.ServicesRequest) error {
	takesNoNames := body.Action == client.ServiceActionAutostart || body.Action == client.ServiceActionReplan
	if takesNoNames && len(body.Services) > 0 {
		return badRequest("%s takes no service names", body.Action)
	}
	change, err := a.RequestServices(body.Action, body.Services)
	if err != nil {
		refusal := refuse(err)
		if errors.Is(err, supervise.ErrNoDefaultServices) {
			refusal.Kind = client.ErrorKindNoDefaultServices
		}
		return refusal
	}
	return r.async(change.ID(), nil)
}

func (a *api) signal(r *request, body client.SignalRequest) error {
	if len(body.Services) == 0 {
		return badRequest("cannot send signal: no service is named")
	}
	if err := a.Services.Signal(body.Signal, body.Services); err != nil {
		return err
	}
	return r.sync(true)
}

func (a *api) systemInfo(r *request) error { return r.sync(a.info) }

func (a *api) status(r *request) error {
	status := a.Status()
	// This looks at the disk, so it is kept out of Status, on which the metrics and the check for a hang depend.
	if edited := a.Plans.EditedFiles(); len(edited) > 0 {
		files := strings.Join(edited, ", ")
		status.Note = "the plan lacks the latest edit of " + files + "; run: pebble replan --reread"
	}
	return r.sync(status)
}

func (a *api) history(r *request) error { return syncList(r, a.State.History(r.list("services"))) }

func (a *api) ports(r *request) error {
	return syncList(r, a.Ports.List(a.Plans.Plan(), r.list("services")))
}

func (a *api) processes(r *request) error {
	// The arguments of a process may hold secrets.
	withArgs := r.caller.level == identstate.Admin
	processes, err := a.Processes.List(r.list("services"), withArgs)
	if err != nil {
		return err
	}
	return syncList(r, processes)
}
