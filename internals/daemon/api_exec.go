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

func (a *api) exec(r *request, body client.ExecRequest) error {
	var defaults cmdstate.Defaults // what a service, running or not, lends to the command
	if body.ServiceContext != "" {
		config, err := a.Services.Context(body.ServiceContext)
		if err != nil {
			return refuse(err)
		}
		defaults = cmdstate.Defaults{Env: config.Environment, Account: config.Account, WorkingDir: config.WorkingDir}
	}
	changeID, result, err := a.Commands.Exec(body, defaults)
	if errors.Is(err, cmdstate.ErrStopped) {
		return err
	} else if err != nil {
		return refuse(err)
	}
	r.audit("authz_admin", "exec", fmt.Sprintf("Executing command %q", body.Command[0]))
	return r.async(changeID, result)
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
		return refuse(err)
	}
	return err
}
