package proc

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Socket is a socket that takes connections or datagrams.
type Socket struct {
	// Addr is never an IPv4 address mapped into IPv6.
	Addr  netip.Addr
	Port  int
	UID   int
	Inode uint64
}

// TCPListeners lists the listening sockets of the whole network namespace,
// which is often a whole pod.
func TCPListeners() ([]Socket, error) {
	//nolint:staticcheck // procfs suggests netlink instead, but containers often forbid netlink
	return readTables(procfs.FS.NetTCP, procfs.FS.NetTCP6, unix.BPF_TCP_LISTEN)
}

// UDPListeners lists the network namespace's UDP sockets that are bound, and not connected to a
// peer.
func UDPListeners() ([]Socket, error) {
	return readTables(procfs.FS.NetUDP, procfs.FS.NetUDP6, unix.BPF_TCP_CLOSE)
}

// readTables returns the IPv4 and IPv6 sockets of one protocol that are in a given state.
func readTables[Table procfs.NetTCP | procfs.NetUDP](
	readV4, readV6 func(procfs.FS) (Table, error), state uint64,
) (sockets []Socket, err error) {
	root, err := mount()
	if err != nil {
		return nil, err
	}
	v4, err := readV4(root)
	if err != nil {
		return nil, err
	}
	v6, err := readV6(root)
	// A kernel without IPv6 has no table for it.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, line := range slices.Concat(procfs.NetIPSocket(v4), procfs.NetIPSocket(v6)) {
		if line.St != state {
			continue
		}
		// The kernel prints each 32-bit word of an address in the machine's byte order, but procfs
		// assumes little-endian. This corrects the address on a big-endian machine.
		for word := range slices.Chunk(line.LocalAddr, 4) {
			binary.NativeEndian.PutUint32(word, binary.LittleEndian.Uint32(word))
		}
		addr, _ := netip.AddrFromSlice(line.LocalAddr)
		sockets = append(sockets, Socket{addr.Unmap(), int(line.LocalPort), int(line.UID), line.Inode})
	}
	return sockets, nil
}
