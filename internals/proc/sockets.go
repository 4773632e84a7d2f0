package proc

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// The kernel's states of a listening TCP socket, and of a UDP one with no peer.
const (
	stateListen      = "0A"
	stateUnconnected = "07"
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
func TCPListeners() ([]Socket, error) { return readTables("/proc/net/tcp", stateListen) }

// UDPListeners lists the namespace's bound sockets that have no peer.
func UDPListeners() ([]Socket, error) { return readTables("/proc/net/udp", stateUnconnected) }

func readTables(path, state string) ([]Socket, error) {
	v4, err := readTable(path, state)
	if err != nil {
		return nil, err
	}
	v6, err := readTable(path+"6", state)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel may lack IPv6
		return nil, err
	}
	return append(v4, v6...), nil
}

func readTable(path, state string) ([]Socket, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sockets, err := parseTable(file, state)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return sockets, nil
}

func parseTable(table io.Reader, wanted string) ([]Socket, error) {
	const local, state, uid, inode = 1, 3, 7, 9
	var sockets []Socket
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != wanted {
			continue
		}
		var socket Socket
		var errs [3]error
		socket.Addr, socket.Port, errs[0] = parseAddress(fields[local])
		socket.UID, errs[1] = strconv.Atoi(fields[uid])
		socket.Inode, errs[2] = strconv.ParseUint(fields[inode], 10, 64)
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		sockets = append(sockets, socket)
	}
	return sockets, lines.Err()
}

// parseAddress reads HOST:PORT in hex. The kernel prints the host as 32-bit
// words in this machine's byte order.
func parseAddress(text string) (netip.Addr, int, error) {
	hexHost, hexPort, _ := strings.Cut(text, ":")
	host, hostErr := hex.DecodeString(hexHost)
	port, portErr := strconv.ParseUint(hexPort, 16, 16)
	for word := host; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, ok := netip.AddrFromSlice(host)
	if !ok || hostErr != nil || portErr != nil {
		return netip.Addr{}, 0, fmt.Errorf("%q is not an address", text)
	}
	return addr.Unmap(), int(port), nil
}
