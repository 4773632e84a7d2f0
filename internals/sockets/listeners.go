package sockets

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
)

// TCPListeners lists the listening sockets of the whole network namespace. It asks sock_diag(7), which can leave out
// the connections. /proc cannot, and takes seconds to read beside a busy server, so it is read only where a sandbox
// forbids sock_diag.
func TCPListeners() ([]proc.Socket, error) {
	var found []proc.Socket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := inetDiagRequest{Family: family, Protocol: unix.IPPROTO_TCP, States: 1 << unix.BPF_TCP_LISTEN}
		err := askKernel(request, unix.NLM_F_DUMP, func(reply []byte) {
			var m inetDiagMessage
			if _, err := binary.Decode(reply, binary.NativeEndian, &m); err == nil {
				found = append(found, m.socket())
			}
		})
		if err != nil {
			return proc.TCPListeners()
		}
	}
	return found, nil
}

func (m inetDiagMessage) socket() proc.Socket {
	addr := netip.AddrFrom16(m.ID.Local).Unmap()
	if m.Family == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(m.ID.Local[:4]))
	}
	port := binary.BigEndian.Uint16(m.ID.LocalPort[:])
	return proc.Socket{Addr: addr, Port: int(port), UID: int(m.UID), Inode: uint64(m.Inode)}
}
