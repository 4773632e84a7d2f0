package supervise

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

func (f socketFault) String() string {
	if f.err != nil {
		return "may be out of its clients' reach: " + f.err.Error()
	}
	if f.isClosed {
		return fmt.Sprintf("has clients waiting on its held socket %s, which none of its processes has open any more; "+
			"the server has closed it, or a wrapper that forks has not passed it on", f.address)
	}
	return fmt.Sprintf("has clients waiting on its held socket %s, and no process has accepted one for %s; "+
		"the usual cause is a wrapper that forks, so that the server is not the process in LISTEN_PID; "+
		"otherwise the server is stuck, or all its workers are busy",
		f.address, UnservedLimit)
}

// socketTroubles tells of a server that does not use the sockets that are held for it.
// process is the trouble that the service's processes are in, if any.
func (s *service) socketTroubles(process trouble) []trouble {
	switch f := s.socketFault; {
	case f.concerns(s.serving()) && f.err != nil:
		return []trouble{newTrouble(client.StateDegraded, f.String(), "")}
	case f.concerns(s.serving()) && f.isClosed:
		const hint = "a restart passes the socket again; a server can lose it by executing itself anew, as at SIGUSR2"
		return []trouble{newTrouble(client.StateDegraded, f.String(), hint)}
	case f.concerns(s.serving()):
		const hint = `a wrapper must "exec" the server, which must stay in the foreground and take a passed socket`
		return []trouble{newTrouble(client.StateDegraded, f.String(), hint)}
	}

	var failed *proc
	isFailing := process.status == client.StateDegraded || process.status == client.StateFailed
	switch r := s.currentRejection(); {
	case r != nil && r.process != nil:
		failed = r.process
	case s.lastExit != nil && isFailing:
		failed = s.lastExit.of
	}
	if failed == nil || !slices.ContainsFunc(failed.output.Lines, saysAddressInUse) {
		return nil
	}
	if len(failed.revision.Listen) == 0 {
		return failed.publicPortTroubles()
	}
	var addresses []string
	for _, socket := range failed.revision.Listen {
		addresses = append(addresses, socket.Address())
	}
	message := fmt.Sprintf(`said that an address is in use; the daemon holds %s for it under "listen", `+
		"so the server cannot bind that itself", phrase.Join(addresses, "and"))
	hint := `if that is the address, have the server take the socket that it is passed as descriptor 3, ` +
		`or remove "listen"`
	isBarePort := func(socket plan.Socket) bool { return socket.Path == "" && socket.Port.Host == "" }
	if slices.ContainsFunc(failed.revision.Listen, isBarePort) {
		hint += `; a bare port is an IPv6 socket, so for a server such as nginx write "0.0.0.0:PORT"`
	}
	return []trouble{newTrouble(client.StateDegraded, message, hint)}
}

// publicPortTroubles is for a process that has said that an address is in use, and was passed no socket.
func (p *proc) publicPortTroubles() []trouble {
	if !p.isProxied() || p.stoppedBy.kind == portTaken {
		return nil
	}
	proxy := p.revision.Proxies[0]
	message := fmt.Sprintf(`said that an address is in use; the daemon holds %s for it under "proxy", `+
		"so the server cannot bind that itself", proxy.Address())
	hint := fmt.Sprintf("if that is the address, have the server listen on ${ports.%s}, which is its private port",
		proxy.Name)
	return []trouble{newTrouble(client.StateDegraded, message, hint)}
}

// saysAddressInUse reports whether a line of a server's output is about EADDRINUSE, as the
// C libraries, Node.js, gunicorn and Spring word it.
func saysAddressInUse(line string) bool {
	line = strings.ToLower(line)
	wordings := []string{"already in use", "address in use", "eaddrinuse", "connection in use"}
	return slices.ContainsFunc(wordings, func(wording string) bool { return strings.Contains(line, wording) })
}
