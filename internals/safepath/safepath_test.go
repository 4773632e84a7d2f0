package safepath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type safepathSuite struct{ dir string }

var _ = Suite(&safepathSuite{})

func (s *safepathSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	c.Assert(os.MkdirAll(s.path("volume/..v1"), 0o755), IsNil)
	c.Assert(os.WriteFile(s.path("volume/..v1/conf"), []byte("text"), 0o644), IsNil)
	c.Assert(os.Symlink("..v1", s.path("volume/..data")), IsNil)
	c.Assert(os.Symlink("..data/conf", s.path("volume/conf")), IsNil)
}

func (s *safepathSuite) path(name string) string { return filepath.Join(s.dir, name) }

func (s *safepathSuite) read(name string, limit int64) (string, error) {
	dir, name, err := Find(s.path(name), func(string) {})
	if err != nil {
		return "", err
	}
	defer dir.Close()
	data, _, err := dir.ReadFile(name, limit)
	return string(data), err
}

func (s *safepathSuite) TestFollowsTrustedLinks(c *C) {
	// A kubelet's volume is open to all.
	c.Assert(os.Chmod(s.path("volume"), 0o777), IsNil)
	c.Assert(os.Symlink(s.path("volume"), s.path("absolute")), IsNil)
	c.Assert(os.Symlink("volume/..data/../conf", s.path("upward")), IsNil)
	for _, name := range []string{"volume/conf", "absolute/conf", "upward"} {
		text, err := s.read(name, 4)
		c.Check(err, IsNil)
		c.Check(text, Equals, "text")
	}
}

func (s *safepathSuite) TestRefusesWhatAnotherUserCouldHaveMade(c *C) {
	if os.Geteuid() != 0 {
		c.Skip("giving a link to another user needs root")
	}
	c.Assert(os.Lchown(s.path("volume/..data"), 1234, 0), IsNil)
	_, err := s.read("volume/conf", 4)
	c.Check(err, ErrorMatches, `the symlink ".*/volume/..data", owned by uid 1234, is not followed, .*`)

	c.Assert(os.Chown(s.path("volume"), 4321, 0), IsNil)
	_, err = s.read("volume/conf", 4)
	c.Check(err, ErrorMatches, `the symlink ".*/volume/conf", owned by uid 0, .* its directory belongs to uid 4321, .*`)
}

func (s *safepathSuite) TestRefusesALinkWithTwoNames(c *C) {
	c.Assert(os.Link(s.path("volume/conf"), s.path("volume/other")), IsNil)
	_, err := s.read("volume/other", 4)
	c.Check(err, ErrorMatches, ".* it has more than one hard link")
}

func (s *safepathSuite) TestErrors(c *C) {
	c.Assert(os.Symlink("loop", s.path("loop")), IsNil)
	c.Assert(unix.Mkfifo(s.path("fifo"), 0o600), IsNil)
	for name, want := range map[string]string{
		"loop":          "too many levels of symbolic links",
		"fifo":          "not a regular file",
		"none":          "no such file or directory",
		"volume/conf/a": "not a directory",
		"volume/conf":   "larger than the limit of 3 bytes",
	} {
		_, err := s.read(name, 3)
		c.Check(err, ErrorMatches, ".*: "+want)
	}
}

func (s *safepathSuite) TestADirIsNotRedirectedByALaterSwap(c *C) {
	dir, err := OpenDir(s.path("volume/..data"), func(string) {})
	c.Assert(err, IsNil)
	defer dir.Close()
	c.Assert(os.Rename(s.path("volume/..v1"), s.path("moved")), IsNil)
	c.Assert(os.Symlink(s.dir, s.path("volume/..v1")), IsNil)

	defer unix.Umask(unix.Umask(0o077))
	c.Assert(dir.Mkdir("made"), IsNil)
	info, err := os.Stat(s.path("moved/made"))
	c.Assert(err, IsNil)
	c.Check(info.Mode().Perm(), Equals, fs.FileMode(0o755))
	_, err = os.Stat(s.path("made"))
	c.Check(errors.Is(err, fs.ErrNotExist), Equals, true)
}
