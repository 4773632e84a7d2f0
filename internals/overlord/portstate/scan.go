package portstate

// This file works out which service holds each listening socket. It matches the kernel's list of sockets
// with the open descriptors of each service's processes, by inode.

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proc"
	"github.com/pebble/pebble/internals/sockets"
)

// socket is a listening TCP socket or a bound UDP socket.
type socket struct {
	proc.Socket
	protocol plan.Protocol
}

// serves reports whether the socket is on a declared port, or on any port of a declared range.
func (s socket) serves(port plan.Port) bool {
	if s.protocol != port.Protocol || s.Port < port.First || s.Port > port.Last {
		return false
	}
	return port.AnyHost() || s.reachableAt(port.Host)
}

// reachableAt reports whether a connection to host, which is an IP address or "localhost", would reach the
// socket.
func (s socket) reachableAt(host string) bool {
	addr, err := netip.ParseAddr(host)
	if err != nil {
		// The host is "localhost", which stands for both loopback addresses.
		isLocalhost := s.Addr == netip.IPv6Loopback() || s.Addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
		return isLocalhost || s.Addr.IsUnspecified()
	}
	if s.Addr.IsUnspecified() {
		// A socket on "::" takes connections of both families, and a socket on "0.0.0.0" only those of IPv4.
		return s.Addr.Is6() || addr.Is4()
	}
	return s.Addr == addr
}

func readSockets(protocol plan.Protocol) ([]socket, error) {
	listeners := sockets.TCPListeners
	if protocol == plan.UDP {
		listeners = proc.UDPListeners
	}
	found, err := listeners()
	tagged := make([]socket, len(found))
	for i, s := range found {
		tagged[i] = socket{s, protocol}
	}
	return tagged, err
}

// scan records which services listen on which sockets, at one moment.
type scan struct {
	// procUnusable is true if /proc cannot be read, or belongs to another PID namespace.
	procUnusable bool
	// holdings has an entry for each running service, by name.
	holdings map[string]*holding
	// unclaimed are the sockets that no service was seen to hold.
	unclaimed []socket
}

// holding is the sockets of one service.
type holding struct {
	sockets []socket
	// hiddenUIDs are the users of those of the service's processes whose descriptors the daemon may not
	// read. Reading another user's descriptors needs CAP_SYS_PTRACE, which containers usually lack.
	hiddenUIDs []int
	// invisible is true if the service runs but /proc shows none of its processes, as under hidepid.
	invisible bool
}

// isPartlyHidden reports whether the service may hold sockets that the scan could not see.
func (h *holding) isPartlyHidden() bool { return h.invisible || len(h.hiddenUIDs) > 0 }

// takeScan finds the sockets of each service. members has the pids of each service's processes.
func takeScan(members map[string][]int) *scan {
	s := &scan{holdings: make(map[string]*holding, len(members))}
	for service, pids := range members {
		s.holdings[service] = &holding{invisible: len(pids) == 0}
	}
	if len(members) == 0 {
		return s
	}
	tcp, err := readSockets(plan.TCP)
	udp, _ := readSockets(plan.UDP)
	s.procUnusable = err != nil || proc.Foreign()
	if s.procUnusable {
		return s
	}
	holders := make(map[uint64][]string)
	for service, pids := range members {
		for _, pid := range pids {
			for _, inode := range s.holdings[service].inspect(pid) {
				if !slices.Contains(holders[inode], service) {
					holders[inode] = append(holders[inode], service)
				}
			}
		}
	}
	for _, sock := range slices.Concat(tcp, udp) {
		owners := holders[sock.Inode]
		if len(owners) == 0 {
			owners = s.onlyUserOf(sock.UID)
		}
		for _, service := range owners {
			s.holdings[service].sockets = append(s.holdings[service].sockets, sock)
		}
		if len(owners) == 0 {
			s.unclaimed = append(s.unclaimed, sock)
		}
	}
	return s
}

// onlyUserOf guesses the holder of a socket that no readable process holds, from the socket's uid. If
// exactly one service has unreadable processes of that user, it returns that service. It makes no guess for
// root.
func (s *scan) onlyUserOf(uid int) (services []string) {
	for service, h := range s.holdings {
		if slices.Contains(h.hiddenUIDs, uid) {
			services = append(services, service)
		}
	}
	if len(services) != 1 || uid == 0 {
		return nil
	}
	return services
}

// inspect returns the inodes of a process's sockets. If the daemon may not read the process's descriptors,
// inspect adds the process's user to hiddenUIDs.
func (h *holding) inspect(pid int) []uint64 {
	inodes, err := proc.SocketInodes(pid)
	if errors.Is(err, fs.ErrPermission) {
		if uid, err := proc.UID(pid); err == nil {
			h.hiddenUIDs = append(h.hiddenUIDs, uid)
		}
	}
	return inodes
}
