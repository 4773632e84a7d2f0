package proxy

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// This file picks the private ports of processes.

const (
	lowestUnprivileged = 1024
	// lowestUncommon is above the ports that servers use by default, one of which another container of the pod might
	// want later.
	lowestUncommon = 10100
	highestPort    = 65535
	// triesPerRange is how many ports are tried before a range counts as full.
	triesPerRange = 200
)

var errNoFreePort = fmt.Errorf("cannot find a free private port: %w", unix.EADDRINUSE)

// portRange is the ports from first to last.
type portRange struct{ first, last int }

// ephemeralRange returns the ports that the kernel gives to outgoing connections. One of those could take a private
// port between its choice and the server's bind.
func ephemeralRange() portRange {
	ports := portRange{32768, 60999}
	// Without /proc, the kernel's default stands.
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	_, _ = fmt.Sscan(string(text), &ports.first, &ports.last)
	return ports
}

// PickPort returns a random port that is free now, and for which isReserved is false.
func PickPort(isReserved func(port int) bool) (int, error) {
	return pickPort(ephemeralRange(), func(port int) (bool, error) {
		if isReserved(port) {
			return false, nil
		}
		return IsFree(port)
	})
}

func pickPort(ephemeral portRange, isAvailable func(port int) (bool, error)) (int, error) {
	outsideFrom := func(lowest int) []portRange {
		return []portRange{{lowest, ephemeral.first - 1}, {max(lowest, ephemeral.last+1), highestPort}}
	}
	for _, ranges := range [][]portRange{outsideFrom(lowestUncommon), outsideFrom(lowestUnprivileged), {ephemeral}} {
		for range triesPerRange {
			port, found := randomIn(ranges)
			if !found {
				break
			}
			if available, err := isAvailable(port); available || err != nil {
				return port, err
			}
		}
	}
	return 0, errNoFreePort
}

// randomIn returns any port of the ranges with the same chance. It reports false if they are all empty.
func randomIn(ranges []portRange) (port int, found bool) {
	total := 0
	for _, r := range ranges {
		size := max(0, r.last-r.first+1)
		total += size
		if size > 0 && rand.IntN(total) < size {
			port = r.first + rand.IntN(size)
		}
	}
	return port, total > 0
}

// IsFree reports whether a server could bind a TCP port on any address of either family.
func IsFree(port int) (bool, error) {
	// The socket lacks SO_REUSEADDR, as some servers' do, so a port that has been used lately does not count as free.
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: port}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		address = &unix.SockaddrInet4{Port: port}
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	}
	if err != nil {
		return false, fmt.Errorf("cannot test a private port: %w", err)
	}
	defer unix.Close(fd)
	// This fails for an IPv4 socket, which has no need of it.
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	return unix.Bind(fd, address) == nil, nil
}
