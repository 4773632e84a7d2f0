package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"
)

// This file runs a proxied site in a network namespace of its own, and connects clients to it. Addresses from
// the ranges for documentation stand for the host and for a remote client.

// journey is the address that a client has, and the address of the host that it connects to.
type journey struct{ from, to string }

var (
	remoteIPv4 = journey{"192.0.2.2", "192.0.2.1"}
	remoteIPv6 = journey{"2001:db8::2", "2001:db8::1"}
	localIPv4  = journey{"127.0.0.1", "127.0.0.1"}
	localIPv6  = journey{"::1", "::1"}
)

// runInNetwork starts a site whose public port is open on every address, and whose server listens only on
// serverHost. Besides loopback, the namespace has just the addresses of the journeys. The argument more
// continues the layer.
func (f *fixture) runInNetwork(c *C, mode, serverHost, more string, journeys ...journey) *proxiedSite {
	needPrograms(c, "ip", "unshare")
	script := "ip link set lo up"
	for _, j := range journeys {
		for _, address := range []string{j.to, j.from} {
			script += "\nip address add " + address + " dev lo"
			if strings.Contains(address, ":") {
				// The address cannot be bound until the kernel has looked for duplicates, unless that is skipped.
				script += " nodad"
			}
		}
	}
	if output, err := exec.Command("unshare", "-n", "sh", "-ec", script).CombinedOutput(); err != nil {
		c.Skip(fmt.Sprintf("it needs a network namespace: %s", output))
	}
	const public = 8080
	keys := fmt.Sprintf(`command: "$PLAIN %s:${ports.web}", ports: {web: %d}, proxy: {web: {mode: %s}}`,
		serverHost, public, mode)
	w := f.newProxiedSite(c, keys, more)
	w.port = public
	w.inNamespaces("-n", script)
	return w.run()
}

// connectOn connects from inside the daemon's network namespace.
func (w *proxiedSite) connectOn(j journey) proxyClient {
	namespace := must(os.Open(fmt.Sprintf("/proc/%d/ns/net", w.cmd.Process.Pid)))(w.c)
	defer namespace.Close()
	var conn net.Conn
	done := make(chan error)
	go func() {
		// The thread is never unlocked, so no other goroutine runs in the namespace.
		runtime.LockOSThread()
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(j.from)}, Timeout: patience}
			conn, err = dialer.Dial("tcp", net.JoinHostPort(j.to, fmt.Sprint(w.port)))
		}
		done <- err
	}()
	w.c.Assert(<-done, IsNil)
	w.f.cleanup(func() { conn.Close() })
	return newProxyClient(conn)
}
