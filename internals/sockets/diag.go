package sockets

// This file asks the kernel which connections wait in a socket's queue, through sock_diag(7). The answer is
// called a sample. It is empty if a sandbox forbids that, and for a UDP socket, which has no connections.

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/sorting"
)

// These constants and types are those of linux/inet_diag.h and linux/unix_diag.h.
const (
	inetDiagInfo      = 2
	unixDiagIcons     = 3
	unixDiagShowIcons = 0x8
)

type inetDiagSockID struct {
	LocalPort, PeerPort [2]byte
	Local, Peer         [16]byte
	Interface           uint32
	Cookie              [2]uint32
}

type inetDiagRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              inetDiagSockID
}

type inetDiagMessage struct {
	Family, State, Timer, Retransmits         uint8
	ID                                        inetDiagSockID
	Expires, ReadQueue, SendQueue, UID, Inode uint32
}

type unixDiagRequest struct {
	Family, Protocol    uint8
	_                   uint16
	States, Inode, Show uint32
	Cookie              [2]uint32
}

const unixDiagMessageSize = 16

// sampleQueue asks the kernel about the connections that wait on a TCP socket, or on a unix socket that has a
// file. For any other socket, and after an error, it returns an empty sample.
func (s *Held) sampleQueue() queueSample {
	var sample queueSample
	var err error
	switch {
	case s.isTCP():
		sample, err = sampleTCP(s.fd)
	case s.file != nil:
		sample, err = s.sampleUnix()
	}
	if err != nil {
		return queueSample{}
	}
	return sample
}

// sampleTCP lists the connections to a listener's address, and picks out those not yet accepted.
func sampleTCP(fd int) (queueSample, error) {
	listener, infoErr := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	name, nameErr := unix.Getsockname(fd)
	if err := errors.Join(infoErr, nameErr); err != nil {
		return queueSample{}, err
	}
	request := inetDiagRequest{
		Protocol:   unix.IPPROTO_TCP,
		Extensions: 1 << (inetDiagInfo - 1),
		States:     1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT,
	}
	var local [16]byte
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		request.Family = unix.AF_INET
		binary.BigEndian.PutUint16(request.ID.LocalPort[:], uint16(name.Port))
		copy(local[:], name.Addr[:])
	case *unix.SockaddrInet6:
		request.Family = unix.AF_INET6
		binary.BigEndian.PutUint16(request.ID.LocalPort[:], uint16(name.Port))
		local = name.Addr
	}

	type connection struct {
		id  uint64
		age time.Duration
	}
	var waiting []connection
	anyAccepted := false
	err := askKernel(request, unix.NLM_F_DUMP, func(reply []byte) {
		var m inetDiagMessage
		size, err := binary.Decode(reply, binary.NativeEndian, &m)
		// The kernel filters only by port. A listener on the unspecified address matches every
		// connection.
		isOurs := local == [16]byte{} || m.ID.Local == local
		switch {
		case err != nil, !isOurs:
		case m.Inode != 0:
			// A connection gets its inode when it is accepted.
			anyAccepted = true
		default:
			id := uint64(m.ID.Cookie[0])<<32 | uint64(m.ID.Cookie[1])
			waiting = append(waiting, connection{id, idleTime(attribute(reply[size:], inetDiagInfo))})
		}
	})
	sorting.Sort(waiting, func(a, b connection) int { return cmp.Compare(b.age, a.age) })

	// For a listening socket, the kernel reports the length of the queue in the Unacked field.
	sample := queueSample{length: max(int(listener.Unacked), len(waiting))}
	for _, c := range waiting {
		sample.clients = append(sample.clients, c.id)
	}
	// The oldest client's age shows how long nothing was accepted, but only if the server has no
	// open connection. Any open connection may have been accepted a moment ago.
	if len(waiting) > 0 && !anyAccepted {
		sample.unservedFor = waiting[0].age
	}
	return sample, err
}

// idleTime reads from a struct tcp_info how long ago a connection last sent data. A connection that
// has not been accepted has sent nothing, so the result is its age.
func idleTime(info []byte) time.Duration {
	const offset = unsafe.Offsetof(unix.TCPInfo{}.Last_data_sent)
	if len(info) < int(offset)+4 {
		return 0
	}
	return time.Duration(binary.NativeEndian.Uint32(info[offset:])) * time.Millisecond
}

// sampleUnix lists the connections that wait on a listening unix socket.
func (s *Held) sampleUnix() (sample queueSample, err error) {
	own, err := s.Inode()
	if err != nil {
		return sample, err
	}
	anyCookie := [2]uint32{^uint32(0), ^uint32(0)}
	request := unixDiagRequest{Family: unix.AF_UNIX, Inode: uint32(own), Show: unixDiagShowIcons, Cookie: anyCookie}
	err = askKernel(request, unix.NLM_F_ACK, func(reply []byte) {
		// The attribute has the inode of each waiting client's socket, or 0 if that is closed.
		for word := range slices.Chunk(attribute(reply[unixDiagMessageSize:], unixDiagIcons), 4) {
			sample.length++
			if inode := binary.NativeEndian.Uint32(word); inode != 0 {
				sample.clients = append(sample.clients, uint64(inode))
			}
		}
	})
	return sample, err
}

// askKernel sends one request, and calls each with the body of each reply.
func askKernel[Request inetDiagRequest | unixDiagRequest](request Request, flags uint16, each func([]byte)) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	header := unix.NlMsghdr{
		Len:   uint32(unix.SizeofNlMsghdr + binary.Size(request)),
		Type:  unix.SOCK_DIAG_BY_FAMILY,
		Flags: unix.NLM_F_REQUEST | flags,
	}
	// Encoding cannot fail, because both types have a fixed size.
	message, _ := binary.Append(nil, binary.NativeEndian, header)
	message, _ = binary.Append(message, binary.NativeEndian, request)
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	buffer := make([]byte, 32<<10)
	for {
		// The kernel prepares each reply during the previous write or read, so this read never
		// needs to wait.
		n, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
		if err != nil {
			return err
		}
		replies, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, reply := range replies {
			if reply.Header.Type == unix.SOCK_DIAG_BY_FAMILY {
				each(reply.Data)
				continue
			}
			// The last message, whether it is NLMSG_DONE or NLMSG_ERROR, begins with a negated errno.
			if errno := -int32(binary.NativeEndian.Uint32(reply.Data)); errno != 0 {
				return unix.Errno(errno)
			}
			return nil
		}
	}
}

// attribute returns the value of the netlink attribute of a kind, or nil.
func attribute(attributes []byte, kind uint16) []byte {
	for len(attributes) >= unix.SizeofRtAttr {
		length := int(binary.NativeEndian.Uint16(attributes))
		if length < unix.SizeofRtAttr || length > len(attributes) {
			break
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == kind {
			return attributes[unix.SizeofRtAttr:length]
		}
		padded := (length + unix.RTA_ALIGNTO - 1) &^ (unix.RTA_ALIGNTO - 1)
		attributes = attributes[min(padded, len(attributes)):]
	}
	return nil
}
