package watchstate

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

func Test(t *testing.T) { TestingT(t) }

type watchSuite struct {
	dir      string
	manager  *Manager
	config   *plan.Config
	changed  chan string
	warnings chan string
}

var _ = Suite(&watchSuite{})

func (s *watchSuite) SetUpTest(c *C) {
	changed, warnings := make(chan string, 100), make(chan string, 100)
	s.dir, s.changed, s.warnings = c.MkDir(), changed, warnings
	s.manager = New(Options{
		Changed: func(service string) { changed <- service },
		Report:  func(string, error) {},
		Warn:    func(message string) { warnings <- message },
	})
}

func (s *watchSuite) TearDownTest(*C) { s.manager.Close() }

func (s *watchSuite) path(name string) string { return filepath.Join(s.dir, name) }

func (s *watchSuite) write(c *C, name, text string) {
	c.Assert(os.MkdirAll(filepath.Dir(s.path(name)), 0o755), IsNil)
	c.Assert(os.WriteFile(s.path(name), []byte(text), 0o644), IsNil)
}

func (s *watchSuite) configFor(pattern string) *plan.Config {
	return &plan.Config{Name: "web", Watch: []string{s.path(pattern)}}
}

// watch follows a pattern, and returns once no reading is due.
func (s *watchSuite) watch(c *C, pattern string) {
	s.config = s.configFor(pattern)
	s.manager.PlanChanged(&plan.Plan{Configs: map[string]*plan.Config{"web": s.config}})
	s.awaitChange(c)
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	if web := s.manager.services["web"]; !web.polled {
		web.timer.Stop()
	}
}

// awaitChange checks that the next news is of the files as they are now.
func (s *watchSuite) awaitChange(c *C) {
	select {
	case <-s.changed:
	case <-time.After(time.Minute):
		c.Fatal("no change was noticed")
	}
	cached, err := s.manager.Cached(s.config)
	c.Assert(err, IsNil)
	c.Check(cached.Hash, Equals, s.config.With(read(s.config).files).Hash)
}

func (s *watchSuite) TestWhatAPatternMatches(c *C) {
	for _, name := range []string{"d/a.conf", "d/.hidden.conf", "d/b.txt", "d/sub/c.conf", "d/..data/a.conf"} {
		s.write(c, name, name)
	}
	c.Assert(unix.Mkfifo(s.path("d/fifo.conf"), 0o600), IsNil)
	for pattern, want := range map[string]string{
		"d":          "d/.hidden.conf d/a.conf d/b.txt d/sub/c.conf",
		"d/*.conf":   "d/a.conf",
		"d/.*.conf":  "d/.hidden.conf",
		"*/*/c.conf": "d/sub/c.conf",
		"d/s?b":      "d/sub/c.conf",
		"none/*":     "",
		"d/none":     "d/none",
	} {
		r := read(s.configFor(pattern))
		c.Check(r.trouble, IsNil)
		c.Check(strings.ReplaceAll(strings.Join(slices.Sorted(maps.Keys(r.files.Watched)), " "), s.dir+"/", ""), Equals, want)
	}
}

func (s *watchSuite) TestTooManyFiles(c *C) {
	s.write(c, "file", "")
	c.Assert(os.Mkdir(s.path("d"), 0o755), IsNil)
	for i := range maxEntries + 1 {
		c.Assert(os.Link(s.path("file"), s.path(fmt.Sprint("d/", i))), IsNil)
	}
	r := read(s.configFor("d"))
	c.Check(r.files.Watched, DeepEquals, map[string]string{s.path("d"): overLimit})
	c.Check(r.trouble, ErrorMatches, ".* will not be noticed: it has more than the limit of 10000 files")
}

func (s *watchSuite) TestFollowsADirectorySwappedAboveTheFile(c *C) {
	s.write(c, "app/etc/conf", "one")
	s.watch(c, "app/etc/conf")
	s.write(c, "next/etc/conf", "two")
	c.Assert(os.Rename(s.path("app"), s.path("old")), IsNil)
	c.Assert(os.Rename(s.path("next"), s.path("app")), IsNil)
	s.awaitChange(c)
	s.write(c, "app/etc/conf", "three")
	s.awaitChange(c)
}

// A file that is bind-mounted into a container is written in just this way.
func (s *watchSuite) TestSeesAWriteThroughAnotherName(c *C) {
	s.write(c, "host/conf", "one")
	c.Assert(os.Link(s.path("host/conf"), s.path("conf")), IsNil)
	s.watch(c, "conf")
	s.write(c, "host/conf", "two")
	s.awaitChange(c)
}

func (s *watchSuite) TestNeighboursAreOfNoInterest(c *C) {
	s.write(c, "d/a.conf", "")
	in := read(s.configFor("d/*.conf")).interests[s.path("d")]
	c.Check([]bool{in.covers("new.conf"), in.covers("access.log")}, DeepEquals, []bool{true, false})
}

func (s *watchSuite) TestForgetsItsWatches(c *C) {
	s.write(c, "d/sub/conf", "one")
	s.watch(c, "d")
	kernelWatches := func() int {
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", s.manager.watcher.fd))
		c.Assert(err, IsNil)
		return strings.Count(string(info), "inotify wd:")
	}
	c.Check(kernelWatches(), Not(Equals), 0)
	s.manager.PlanChanged(new(plan.Plan))
	c.Check(kernelWatches(), Equals, 0)
}

func (s *watchSuite) TestPollsAndSaysSoOnce(c *C) {
	s.manager.watcher.open = func(int) (int, error) { return -1, unix.ENOSYS }
	s.watch(c, "conf")
	s.write(c, "conf", "one")
	s.awaitChange(c)
	c.Assert(s.warnings, HasLen, 1)
	c.Check(<-s.warnings, Matches, `Polling the files of service "web" .* inotify is refused: function not implemented`)
}
