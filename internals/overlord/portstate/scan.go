package portstate

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/proc"
)

// socket is a socket that takes connections or datagrams.
type socket struct {
	proc.Socket
	protocol plan.Protocol
}

// serves reports whether the socket is, or is part of, a declared port.
func (s socket) serves(port plan.Port) bool {
	if s.protocol != port.Protocol || s.Port < port.First || s.Port > port.Last {
		return false
	}
	return port.AnyHost() || s.reachableAt(port.Host)
}

func (s socket) reachableAt(host string) bool {
	addr, err := netip.ParseAddr(host)
	if err != nil { // localhost
		return s.Addr.IsUnspecified() || s.Addr == netip.IPv6Loopback() || s.Addr == netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return s.Addr == addr || s.Addr.IsUnspecified() && (s.Addr.Is6() || addr.Is4())
}

func readSockets(protocol plan.Protocol) ([]socket, error) {
	listeners := proc.TCPListeners
	if protocol == plan.UDP {
		listeners = proc.UDPListeners
	}
	found, err := listeners()
	sockets := make([]socket, len(found))
	for i, s := range found {
		sockets[i] = socket{s, protocol}
	}
	return sockets, err
}

// scan is who listens where, at one moment.
type scan struct {
	// procUnusable means that /proc cannot be read at all.
	procUnusable bool
	holdings     map[string]*holding // by service
	// unclaimed are the sockets that no service was seen to hold.
	unclaimed []socket
}

// holding is the sockets of one service.
type holding struct {
	sockets []socket
	// hiddenUIDs are the users of its processes whose descriptors we may not
	// see. That takes CAP_SYS_PTRACE, which containers usually lack.
	hiddenUIDs []int
	// invisible is true if the service runs but /proc shows none of its processes, as under hidepid.
	invisible bool
}

// isPartlyHidden reports whether the service may hold sockets that the scan could not see.
func (h *holding) isPartlyHidden() bool { return h.invisible || len(h.hiddenUIDs) > 0 }

// takeScan finds the sockets of each service's processes.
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

// onlyUserOf goes by a socket's uid, if exactly one hidden service has it.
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

// inspect returns the inodes of a process's sockets.
func (h *holding) inspect(pid int) []uint64 {
	inodes, err := proc.SocketInodes(pid)
	if errors.Is(err, fs.ErrPermission) {
		if uid, err := proc.UID(pid); err == nil {
			h.hiddenUIDs = append(h.hiddenUIDs, uid)
		}
	}
	return inodes
}
