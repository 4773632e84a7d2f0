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

// exec prepares a command. The command starts once the client has connected to its streams through taskWebsocket.
func (a *api) exec(r *request, body client.ExecRequest) error {
	// A command can take its environment, user and directory from a service, whether or not that service is running.
	var defaults cmdstate.Defaults
	if body.ServiceContext != "" {
		config, err := a.Services.Context(body.ServiceContext, 0)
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

// taskWebsocket connects the client to one of the streams of a command that exec has prepared.
func (a *api) taskWebsocket(r *request) error {
	vars := mux.Vars(r.Request)
	// handshakeErr is set if the request is not a valid websocket handshake.
	var handshakeErr error
	upgrader := websocket.Upgrader{
		// The origin is not checked, because the caller is known by its credentials and clients send arbitrary origins.
		CheckOrigin: func(*http.Request) bool { return true },
		Error:       func(_ http.ResponseWriter, _ *http.Request, _ int, reason error) { handshakeErr = reason },
	}
	hijacked := false
	err := a.Commands.Connect(vars["id"], client.ExecSocket(vars["name"]), func() (*websocket.Conn, error) {
		conn, err := upgrader.Upgrade(r.w, r.Request, nil)
		hijacked = handshakeErr == nil
		return conn, err
	})
	switch {
	case hijacked:
		// The upgrader has taken the connection from net/http, so no HTTP reply can be sent, even after an error.
		r.status = http.StatusSwitchingProtocols
		return nil
	case errors.Is(err, cmdstate.ErrNotFound):
		return errorf(http.StatusNotFound, "%v", err)
	case errors.Is(err, cmdstate.ErrNotExec), handshakeErr != nil:
		return refuse(err)
	}
	return err
}
