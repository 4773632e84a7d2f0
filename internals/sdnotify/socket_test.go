package sdnotify

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "gopkg.in/check.v1"
)

// TestMain lets the test binary act as a sender, for the tests that need a sender of another user.
func TestMain(m *testing.M) {
	if address := os.Getenv("SEND_TO"); address != "" {
		if send(address, os.Args[1]) != nil {
			os.Exit(1)
		}
		// Stay alive until the test kills this process, because the receiver looks up its group by
		// its pid.
		time.Sleep(time.Minute)
	}
	os.Exit(m.Run())
}

func Test(t *testing.T) { TestingT(t) }

type notifySuite struct{ dir string }

var _ = Suite(&notifySuite{})

func (s *notifySuite) SetUpTest(c *C) {
	var err error
	s.dir, err = os.MkdirTemp("", "notify")
	c.Assert(err, IsNil)
	c.Assert(os.Chmod(s.dir, 0o755), IsNil)
}

func (s *notifySuite) TearDownTest(*C) { os.RemoveAll(s.dir) }

func send(address, text string) error {
	conn, err := net.Dial("unixgram", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte(text))
	return err
}

func open(c *C, uid int, dirs ...string) *Socket {
	socket, err := Open(dirs, uid, uid)
	c.Assert(err, IsNil)
	return socket
}

// first returns the first message that Serve accepts, and closes the socket.
func first(socket *Socket, group int) (message Message) {
	defer time.AfterFunc(time.Minute, socket.Close).Stop()
	socket.Serve(group, func(m Message) {
		message = m
		socket.Close()
	})
	return message
}

func (s *notifySuite) TestMessages(c *C) {
	// Each text is followed by this second message, which comes first if the text is ignored.
	ignored := Message{Extend: time.Microsecond}
	for text, want := range map[string]Message{
		"READY=1":              {Ready: true},
		"WATCHDOG=1":           {Watchdog: true},
		"READY=1\x00":          {Ready: true},
		"STATUS=up\nREADY=1\n": {Ready: true},
		"READY=1\nEXTEND_TIMEOUT_USEC=2000000\n\x00":             {Ready: true, Extend: 2 * time.Second},
		"EXTEND_TIMEOUT_USEC=18446744073709551615":               {Extend: maxExtend},
		"READY=1\n" + strings.Repeat("x", maxMessage):            {Ready: true},
		strings.Repeat("x", maxMessage-8) + "\nREADY=10":         ignored,
		"READY=0\nSTATUS=READY=1\nWATCHDOG=0\nMAINPID=7":         ignored,
		"EXTEND_TIMEOUT_USEC=-1\nEXTEND_TIMEOUT_USEC=5s\nREADY=": ignored,
		"": ignored,
	} {
		socket := open(c, os.Getuid(), s.dir)
		c.Assert(send(socket.Address(), text), IsNil)
		c.Assert(send(socket.Address(), "EXTEND_TIMEOUT_USEC=1"), IsNil)
		c.Check(first(socket, 0), Equals, want, Commentf("%.60q", text))
	}
}

func (s *notifySuite) TestPlace(c *C) {
	private := s.dir + "/private"
	long := s.dir + "/" + strings.Repeat("x", 100)
	c.Assert(os.Mkdir(private, 0o700), IsNil)
	c.Assert(os.Mkdir(private+"/open", 0o755), IsNil)
	c.Assert(os.Symlink(private+"/open", s.dir+"/link"), IsNil)
	c.Assert(os.Mkdir(long, 0o755), IsNil)
	unusable := []string{s.dir + "/none", long, private, private + "/open", s.dir + "/link"}
	for _, t := range []struct {
		uid  int
		dirs []string
		want string
	}{
		{54321, append(unusable, s.dir), s.dir + "/"},
		{54321, unusable, "@"},
		{0, []string{private, s.dir}, s.dir + "/"},
		{os.Getuid(), []string{private}, private + "/"},
	} {
		socket := open(c, t.uid, t.dirs...)
		c.Check(socket.Address(), Matches, t.want+filePrefix+"[0-9a-f]+")
		c.Check(send(socket.Address(), "READY=1"), IsNil)
		socket.Close()
		_, err := os.Stat(socket.Address())
		c.Check(err, ErrorMatches, ".*no such file or directory")
	}
}

func (s *notifySuite) TestOnlyDeadSocketsAreSwept(c *C) {
	live, err := bind(s.dir + "/" + filePrefix + "live")
	c.Assert(err, IsNil)
	defer live.Close()
	for _, name := range []string{filePrefix + "dead", "other"} {
		dead, err := bind(s.dir + "/" + name)
		c.Assert(err, IsNil)
		dead.Close()
	}
	open(c, os.Getuid(), s.dir).Close()
	left, _ := filepath.Glob(s.dir + "/*")
	c.Check(left, DeepEquals, []string{s.dir + "/" + filePrefix + "live", s.dir + "/other"})
}

func (s *notifySuite) TestWhoIsHeard(c *C) {
	if os.Getuid() != 0 {
		c.Skip("it needs root")
	}
	program, err := os.ReadFile("/proc/self/exe")
	c.Assert(err, IsNil)
	c.Assert(os.WriteFile(s.dir+"/sender", program, 0o755), IsNil)
	for _, t := range []struct {
		uid            uint32
		inGroup, heard bool
	}{{54321, false, true}, {54322, true, true}, {54322, false, false}} {
		socket := open(c, 54321, s.dir)
		sender := exec.Command(s.dir+"/sender", "READY=1")
		sender.Env = []string{"SEND_TO=" + socket.Address()}
		sender.SysProcAttr = &syscall.SysProcAttr{
			Setpgid:    !t.inGroup,
			Credential: &syscall.Credential{Uid: t.uid, Gid: t.uid},
		}
		c.Assert(sender.Start(), IsNil)

		// Wait until the sender's message is queued, so that it comes before the test's own
		// message.
		raw, err := socket.conn.SyscallConn()
		c.Assert(err, IsNil)
		c.Assert(socket.conn.SetReadDeadline(time.Now().Add(time.Minute)), IsNil)
		c.Check(raw.Read(func(fd uintptr) (arrived bool) {
			_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			return err == nil
		}), IsNil)
		c.Check(send(socket.Address(), "EXTEND_TIMEOUT_USEC=1"), IsNil)
		c.Check(first(socket, syscall.Getpgrp()).Ready, Equals, t.heard, Commentf("%+v", t))
		c.Check(sender.Process.Kill(), IsNil)
		c.Check(sender.Wait(), ErrorMatches, "signal: killed")
	}
}
