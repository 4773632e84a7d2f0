package daemon

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/gorilla/mux"
	"github.com/gorilla/websocket"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/cmdstate"
)

func (a *api) exec(r *request) error {
	var body client.ExecRequest
	if err := r.decode(&body); err != nil {
		return err
	}
	defaults, err := a.serviceContext(body.ServiceContext)
	if err != nil {
		return err
	}
	changeID, result, err := a.Commands.Exec(body, defaults)
	if errors.Is(err, cmdstate.ErrStopped) {
		return err
	} else if err != nil {
		return badRequest("%v", err)
	}
	r.audit("authz_admin", "exec", fmt.Sprintf("Executing command %q", body.Command[0]))
	return r.async(changeID, result)
}

// serviceContext returns what a service, running or not, lends to a command.
func (a *api) serviceContext(service string) (cmdstate.Defaults, error) {
	if service == "" {
		return cmdstate.Defaults{}, nil
	}
	config, err := a.Services.Context(service)
	if err != nil {
		return cmdstate.Defaults{}, badRequest("%v", err)
	}
	return cmdstate.Defaults{Env: config.Environment, Account: config.Account, WorkingDir: config.WorkingDir}, nil
}

func (a *api) taskWebsocket(r *request) error {
	vars := mux.Vars(r.Request)
	var handshake error // why the request was not a valid handshake
	upgrader := websocket.Upgrader{
		// The caller is known by its credentials, and clients send any origin.
		CheckOrigin: func(*http.Request) bool { return true },
		Error:       func(_ http.ResponseWriter, _ *http.Request, _ int, reason error) { handshake = reason },
	}
	hijacked := false
	err := a.Commands.Connect(vars["id"], client.ExecSocket(vars["name"]), func() (*websocket.Conn, error) {
		conn, err := upgrader.Upgrade(r.w, r.Request, nil)
		hijacked = handshake == nil
		return conn, err
	})
	switch {
	case hijacked: // whatever came of it, there can be no other reply
		r.status = http.StatusSwitchingProtocols
		return nil
	case errors.Is(err, cmdstate.ErrNotFound):
		return errorf(http.StatusNotFound, "%v", err)
	case errors.Is(err, cmdstate.ErrNotExec), handshake != nil:
		return badRequest("%v", err)
	}
	return err
}
