package proc

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

type procSuite struct{}

var _ = Suite(&procSuite{})

func (*procSuite) TestSelfAgreesWithProcfs(c *C) {
	oracle, err := procfs.Self()
	c.Assert(err, IsNil)
	want, err := oracle.Stat()
	c.Assert(err, IsNil)

	pid, err := Self()
	c.Assert(err, IsNil)
	got, err := ReadStat(pid)
	c.Assert(err, IsNil)
	c.Check(got, Equals, Stat{
		PID: want.PID, Parent: want.PPID, Group: want.PGRP, Session: want.Session,
		Program: want.Comm, Started: want.Starttime,
	})
	c.Check(slices.Contains(Stats(), got), Equals, true, Commentf("%+v is not listed", got))
	uid, err := UID(pid)
	c.Assert(err, IsNil)
	c.Check(uid, Equals, os.Geteuid())
}

func (*procSuite) TestChildBecomesZombieThenGoes(c *C) {
	cmd := exec.Command("true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c.Assert(cmd.Start(), IsNil)
	pid := cmd.Process.Pid
	// Wait for the child to exit, but leave it as a zombie.
	for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	stat, err := ReadStat(pid)
	c.Check(err, IsNil)
	c.Check([]any{stat.Zombie, stat.Parent, stat.Group}, DeepEquals, []any{true, os.Getpid(), pid})

	c.Assert(cmd.Wait(), IsNil)
	_, err = ReadStat(pid)
	c.Check(err, testutil.ErrorIs, fs.ErrNotExist)
	_, err = SocketInodes(pid)
	c.Check(err, testutil.ErrorIs, fs.ErrNotExist)
}

func (*procSuite) TestANameMayHoldAnything(c *C) {
	const name = "a) Z 1 (\n"
	program := filepath.Join(c.MkDir(), name)
	c.Assert(os.Symlink("/bin/sh", program), IsNil)
	cmd := exec.Command(program, "-c", "read line")
	stdin, err := cmd.StdinPipe()
	c.Assert(err, IsNil)
	c.Assert(cmd.Start(), IsNil)
	usage, err := ReadUsage(cmd.Process.Pid)
	c.Check(err, IsNil)
	c.Check([]any{usage.Name, usage.Parent, usage.Zombie}, DeepEquals, []any{name, os.Getpid(), false})
	stdin.Close()
	c.Check(cmd.Wait(), ErrorMatches, "exit status 1")
}

func (*procSuite) TestFindsOurSockets(c *C) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		addr := netip.AddrPortFrom(netip.MustParseAddr(host), 0)
		tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		if err != nil && addr.Addr().Is6() {
			c.Skip("there is no IPv6 loopback")
		}
		c.Assert(err, IsNil)
		defer tcp.Close()
		udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
		c.Assert(err, IsNil)
		defer udp.Close()
		// These connected sockets must not be listed as listeners.
		for _, peer := range []net.Addr{tcp.Addr(), udp.LocalAddr()} {
			conn, err := net.Dial(peer.Network(), peer.String())
			c.Assert(err, IsNil)
			defer conn.Close()
		}

		inodes, err := SocketInodes(os.Getpid())
		c.Assert(err, IsNil)
		ours := func(sockets []Socket, err error) (found []string) {
			c.Assert(err, IsNil)
			for _, s := range sockets {
				if slices.Contains(inodes, s.Inode) && s.Addr == addr.Addr() && s.UID == os.Geteuid() {
					found = append(found, netip.AddrPortFrom(s.Addr, uint16(s.Port)).String())
				}
			}
			return found
		}
		c.Check(ours(TCPListeners()), DeepEquals, []string{tcp.Addr().String()})
		c.Check(ours(UDPListeners()), DeepEquals, []string{udp.LocalAddr().String()})
	}
}
