package watchstate

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/testutil"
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
	s.dir = c.MkDir()
	s.changed = changed
	s.warnings = warnings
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

func readPattern(pattern string) *reading { return read(item{path: pattern}, new(digestCache)) }

// currentHash reads the files of a config that has one pattern, and returns the hash that they give.
func currentHash(config *plan.Config) string {
	return config.With(plan.Contents{Watched: plan.PairsOf(readPattern(config.Watch[0]).values)}).Hash
}

// watch makes the manager follow a pattern, and returns once no reading is due.
func (s *watchSuite) watch(c *C, pattern string) {
	s.config = s.configFor(pattern)
	s.manager.PlanChanged(&plan.Plan{Configs: map[string]*plan.Config{"web": s.config}})
	s.awaitChange(c)
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	if web := s.manager.services["web"]; !web.polled {
		web.timer.Stop()
		web.burstBegan = time.Time{}
	}
}

// awaitChange waits for the next call of Options.Changed, and checks that the cached config matches the files
// as they are now.
func (s *watchSuite) awaitChange(c *C) {
	select {
	case <-s.changed:
	case <-time.After(time.Minute):
		c.Fatal("no change was noticed")
	}
	cached, err := s.manager.Cached(s.config)
	c.Assert(err, IsNil)
	c.Check(cached.Hash, Equals, currentHash(s.config))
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
		r := readPattern(s.path(pattern))
		c.Check(r.unreadable, IsNil)
		c.Check(strings.ReplaceAll(strings.Join(slices.Sorted(maps.Keys(r.values)), " "), s.dir+"/", ""), Equals, want)
	}
}

func (s *watchSuite) TestTooManyFiles(c *C) {
	s.write(c, "file", "")
	c.Assert(os.Mkdir(s.path("d"), 0o755), IsNil)
	for i := range maxEntries + 1 {
		c.Assert(os.Link(s.path("file"), s.path(fmt.Sprint("d/", i))), IsNil)
	}
	r := readPattern(s.path("d"))
	c.Check(r.values, DeepEquals, map[string]string{s.path("d"): overLimit})
	c.Check(r.unreadable, ErrorMatches, ".* will not be noticed: it has more than the limit of 10000 files")
}

func (s *watchSuite) TestFollowsADirectorySwappedAboveTheFile(c *C) {
	testutil.SkipIfShort(c)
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
	testutil.SkipIfShort(c)
	for i, pattern := range []string{"0/a.conf", "1/*.conf", "2"} {
		name, other := fmt.Sprint(i, "/a.conf"), fmt.Sprint("other", i)
		s.write(c, name, "one")
		s.watch(c, pattern)
		c.Assert(os.Link(s.path(name), s.path(other)), IsNil)
		s.write(c, other, "two")
		s.awaitChange(c)
	}
}

func (s *watchSuite) TestInALargeDirectoryLinkedFilesStillGetAWatch(c *C) {
	for i := range maxSpareWatches {
		s.write(c, fmt.Sprint("d/", i), "")
	}
	s.write(c, "d/plain", "")
	s.write(c, "host", "")
	c.Assert(os.Link(s.path("host"), s.path("d/linked")), IsNil)
	interests := readPattern(s.path("d")).interests
	c.Check(interests[s.path("d/linked")], NotNil)
	c.Check(interests[s.path("d/plain")], IsNil)
}

// watchMany follows each pattern for ten services, and returns once they have been read.
func (s *watchSuite) watchMany(c *C, patterns ...string) (configs []*plan.Config) {
	p := &plan.Plan{Configs: make(map[string]*plan.Config)}
	for i, pattern := range slices.Repeat(patterns, 10) {
		config := &plan.Config{Name: fmt.Sprint("s", i), Watch: []string{s.path(pattern)}}
		p.Configs[config.Name] = config
		configs = append(configs, config)
	}
	s.manager.PlanChanged(p)
	s.awaitAll(c, configs)
	return configs
}

// awaitAll waits for a call of Options.Changed for each service, and checks that each cached config matches
// the files as they are now.
func (s *watchSuite) awaitAll(c *C, configs []*plan.Config) {
	for range configs {
		select {
		case <-s.changed:
		case <-time.After(time.Minute):
			c.Fatal("not every service was told")
		}
	}
	for _, config := range configs {
		cached, err := s.manager.Cached(config)
		c.Assert(err, IsNil)
		c.Check(cached.Hash, Equals, currentHash(config))
	}
}

// opensDuring counts how often a file is opened while act runs.
func (s *watchSuite) opensDuring(c *C, name string, act func()) int {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	c.Assert(err, IsNil)
	defer unix.Close(fd)
	// Closes are watched too, because the kernel merges two identical events that follow each other.
	_, err = unix.InotifyAddWatch(fd, s.path(name), unix.IN_OPEN|unix.IN_CLOSE)
	c.Assert(err, IsNil)
	act()
	size, err := unix.Read(fd, make([]byte, 64<<10))
	c.Assert(err, IsNil)
	return size / unix.SizeofInotifyEvent / 2
}

func (s *watchSuite) TestAReaderOpensASharedFileOnce(c *C) {
	s.write(c, "d/a.conf", "one")
	var configs []*plan.Config
	for _, pattern := range slices.Repeat([]string{"d", "d/*.conf", "d/a.conf"}, 10) {
		configs = append(configs, s.configFor(pattern))
	}
	configs = append(configs, &plan.Config{Name: "broken", EnvFiles: []plan.EnvFile{{Path: s.path("none")}}})
	c.Check(s.opensDuring(c, "d/a.conf", func() {
		read := s.manager.NewReader()
		effectives, errs := make([]*plan.Revision, len(configs)), make([]error, len(configs))
		for i, config := range configs {
			effectives[i], errs[i] = read(config)
		}
		c.Check(errs[:30], DeepEquals, make([]error, 30))
		c.Check(errs[30], ErrorMatches, "env file: .*no such file or directory")
		c.Check(effectives[29].Config, Equals, configs[29])
	}), Equals, 1)
}

func (s *watchSuite) TestRereadsAreShared(c *C) {
	s.write(c, "d/a.conf", "one")
	configs := s.watchMany(c, "d", "d", "d")
	opens := s.opensDuring(c, "d/a.conf", func() {
		s.write(c, "d/b.conf", "two")
		s.awaitAll(c, configs)
	})
	// awaitAll itself reads once for each service.
	readings := opens - len(configs)
	c.Check(readings, testutil.AtMost, 4, Commentf("for %d services", len(configs)))
}

func (s *watchSuite) TestASharedReadingMissesNoEarlierWrite(c *C) {
	s.write(c, "d/shared", "")
	var readers sync.WaitGroup
	for i, config := range s.watchMany(c, "d") {
		readers.Go(func() {
			for n := range 20 {
				name := fmt.Sprint("d/", i)
				c.Check(os.WriteFile(s.path(name), []byte(fmt.Sprint(n)), 0o644), IsNil)
				sum := s.manager.contentsOf(config, newPass(time.Now()))[0].values[s.path(name)]
				c.Check(sum, Equals, readPattern(s.path(name)).values[s.path(name)])
			}
		})
	}
	readers.Wait()
}

func (s *watchSuite) TestNeighboursAreOfNoInterest(c *C) {
	s.write(c, "d/a.conf", "")
	in := readPattern(s.path("d/*.conf")).interests[s.path("d")]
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
	testutil.SkipIfShort(c)
	s.manager.watcher.open = func(int) (int, error) { return -1, unix.ENOSYS }
	s.watch(c, "conf")
	s.write(c, "conf", "one")
	s.awaitChange(c)
	c.Assert(s.warnings, HasLen, 1)
	c.Check(<-s.warnings, Matches, `Polling the files of service "web" .* inotify is refused: function not implemented`)
}
