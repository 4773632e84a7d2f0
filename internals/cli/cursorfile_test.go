package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// loseHome gives the user a home that not even root can write to. It returns the two places that the
// cursors then fall back to.
func (s *cliSuite) loseHome(c *C) (besideSocket, inTemp string) {
	s.reply("/v1/plan", 200, `{"type":"sync","result":"{}\n","latest-warning":"2025-01-02T00:00:00.5Z"}`)
	s.result("/v1/notices", `[{"id":"3",`+noticeTimes+`}]`)
	temp := c.MkDir()
	name := fmt.Sprintf(".pebble.cli-%d.json", os.Geteuid())
	s.t.Setenv("XDG_CONFIG_HOME", "")
	s.t.Setenv("HOME", os.DevNull)
	s.t.Setenv("TMPDIR", temp)
	return filepath.Join(s.dir, name), filepath.Join(temp, name)
}

// checkOkayWorks checks that "pebble okay" hides the warnings that were listed, and ends the reminder of
// them.
func (s *cliSuite) checkOkayWorks(c *C) {
	s.sent()
	c.Check(pebble("warnings").stderr, Equals, "")
	c.Check(pebble("okay"), Equals, outcome{})
	pebble("warnings")
	c.Check(s.sent(), DeepEquals, []string{
		"GET /v1/notices?types=warning", "GET /v1/notices?after=2025-01-02T00%3A00%3A00.5Z&types=warning",
	})
	c.Check(onTerminal(c, "plan"), Equals, "{}\n")
}

func (s *cliSuite) TestOkayNeedsNoHome(c *C) {
	besideSocket, _ := s.loseHome(c)
	for _, home := range []string{os.DevNull, ""} {
		s.t.Setenv("HOME", home)
		s.checkOkayWorks(c)
		c.Check(os.Remove(besideSocket), IsNil)
	}
}

func (s *cliSuite) TestOkayPrefersTheHome(c *C) {
	besideSocket, _ := s.loseHome(c)
	s.t.Setenv("HOME", s.dir)
	s.checkOkayWorks(c)
	c.Check(read(c, filepath.Join(s.dir, ".config/pebble/cli.json")), testutil.Contains, "2025-01-02")
	c.Check(os.Remove(besideSocket), ErrorMatches, ".*no such file or directory")
}

func (s *cliSuite) TestOkayTrustsNoPlantedFile(c *C) {
	besideSocket, _ := s.loseHome(c)
	forged := fmt.Sprintf(`{"pebble":{%q:{"warnings-last-okayed":"2099-01-01T00:00:00Z"}}}`, s.dir+"/.pebble.socket")
	target := s.write(c, "target", forged)
	plants := []func() error{
		func() error { return os.Symlink(target, besideSocket) },
		func() error { return os.Link(target, besideSocket) },
		func() error { return syscall.Mkfifo(besideSocket, 0o600) },
		func() error { return os.Chmod(s.write(c, filepath.Base(besideSocket), forged), 0o666) },
	}
	if os.Geteuid() == 0 {
		plants = append(plants, func() error { return os.Chown(s.write(c, filepath.Base(besideSocket), forged), 1, 1) })
	}
	for i, plant := range plants {
		c.Log("plant ", i)
		c.Assert(plant(), IsNil)
		s.checkOkayWorks(c)
		c.Check(read(c, target), Equals, forged)
		c.Assert(os.Remove(besideSocket), IsNil)
	}
}

func (s *cliSuite) TestOkayNamesWhatItCannotWrite(c *C) {
	besideSocket, inTemp := s.loseHome(c)
	c.Assert(os.Mkdir(besideSocket, 0o700), IsNil)
	s.checkOkayWorks(c)

	c.Assert(os.RemoveAll(filepath.Dir(inTemp)), IsNil)
	c.Check(pebble("notices").code, Equals, 0)
	got := pebble("okay")
	c.Check(got.code, Equals, 1)
	c.Check(got.stderr, Matches, `error: .*cannot write ".*cli.json" \(not a directory\), .* \(no such file.*\n`)
}
