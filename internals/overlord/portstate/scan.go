package portstate

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/pebble/pebble/internals/plan"
)

// The kernel's states of a listening TCP socket, and of a UDP one with no peer.
const (
	stateListen      = 0x0a
	stateUnconnected = 0x07
)

// socket is a socket that takes connections or datagrams.
type socket struct {
	protocol   plan.Protocol
	addr       netip.Addr
	port       int
	uid, inode uint64
}

// serves reports whether the socket is, or is part of, a declared port.
func (s socket) serves(port plan.Port) bool {
	if s.protocol != port.Protocol || s.port < port.First || s.port > port.Last {
		return false
	}
	return port.AnyHost() || s.reachableAt(port.Host)
}

func (s socket) reachableAt(host string) bool {
	addr, err := netip.ParseAddr(host)
	if err != nil { // localhost
		return s.addr.IsUnspecified() || s.addr.IsLoopback()
	}
	return s.addr == addr || s.addr.IsUnspecified() && (s.addr.Is6() || addr.Is4())
}

// readSockets lists the whole network namespace, which is often a whole pod.
// A table that is missing belongs to a protocol that the kernel lacks.
func readSockets(fs procfs.FS, protocol plan.Protocol) (sockets []socket, ok bool) {
	add := func(want, state uint64, ip net.IP, port, uid, inode uint64) {
		if addr, ok := netip.AddrFromSlice(ip); ok && state == want {
			sockets = append(sockets, socket{protocol, addr.Unmap(), int(port), uid, inode})
		}
	}
	if protocol == plan.TCP {
		v4, err := fs.NetTCP() //nolint:staticcheck // netlink would be a new dependency for a rare request
		v6, _ := fs.NetTCP6()  //nolint:staticcheck // likewise
		for _, line := range slices.Concat(v4, v6) {
			add(stateListen, line.St, line.LocalAddr, line.LocalPort, line.UID, line.Inode)
		}
		return sockets, err == nil
	}
	v4, err := fs.NetUDP()
	v6, _ := fs.NetUDP6()
	for _, line := range slices.Concat(v4, v6) {
		add(stateUnconnected, line.St, line.LocalAddr, line.LocalPort, line.UID, line.Inode)
	}
	return sockets, err == nil
}

// scan is who listens where, at one moment.
type scan struct {
	// blind means that /proc cannot be read at all.
	blind    bool
	holdings map[string]*holding // by service
	// unclaimed are the sockets that no service was seen to hold.
	unclaimed []socket
}

// holding is the sockets of one service.
type holding struct {
	sockets []socket
	// hiddenUIDs are the users of its processes whose descriptors we may not
	// see. That takes CAP_SYS_PTRACE, which containers usually lack.
	hiddenUIDs []uint64
}

// takeScan finds the sockets of each group's members and of their descendants.
func takeScan(groups map[string]int) *scan {
	s := &scan{holdings: make(map[string]*holding, len(groups))}
	for service := range groups {
		s.holdings[service] = new(holding)
	}
	fs, err := procfs.NewDefaultFS()
	if s.blind = err != nil; s.blind || len(groups) == 0 {
		return s
	}
	tcp, ok := readSockets(fs, plan.TCP)
	udp, _ := readSockets(fs, plan.UDP)
	if s.blind = !ok; s.blind {
		return s
	}
	holders := make(map[uint64][]string)
	for service, procs := range members(fs, groups) {
		for _, proc := range procs {
			for _, inode := range s.holdings[service].inspect(proc) {
				if !slices.Contains(holders[inode], service) {
					holders[inode] = append(holders[inode], service)
				}
			}
		}
	}
	for _, sock := range slices.Concat(tcp, udp) {
		owners := holders[sock.inode]
		if len(owners) == 0 {
			owners = s.onlyUserOf(sock.uid)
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
func (s *scan) onlyUserOf(uid uint64) (services []string) {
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
func (h *holding) inspect(proc procfs.Proc) (inodes []uint64) {
	targets, err := proc.FileDescriptorTargets()
	if err != nil || len(targets) > 0 && slices.Max(targets) == "" {
		if status, err := proc.NewStatus(); err == nil {
			h.hiddenUIDs = append(h.hiddenUIDs, status.UIDs[1])
		}
	}
	for _, target := range targets {
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			if inode, err := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 64); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
}

func members(fs procfs.FS, groups map[string]int) map[string][]procfs.Proc {
	serviceOf := make(map[int]string, len(groups))
	for service, group := range groups {
		serviceOf[group] = service
	}
	found, outsiders := make(map[string][]procfs.Proc), make(map[int][]procfs.Proc)
	procs, _ := fs.AllProcs()
	for _, proc := range procs {
		stat, err := proc.Stat()
		if service, ok := serviceOf[stat.PGRP]; err != nil || stat.State == "Z" {
			continue
		} else if ok {
			found[service] = append(found[service], proc)
		} else {
			outsiders[stat.PPID] = append(outsiders[stat.PPID], proc)
		}
	}
	for service, procs := range found {
		for i := 0; i < len(procs); i++ {
			procs = append(procs, outsiders[procs[i].PID]...)
			delete(outsiders, procs[i].PID)
		}
		found[service] = procs
	}
	return found
}
