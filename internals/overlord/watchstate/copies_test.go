package watchstate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/testutil"
)

// planWith returns a plan whose service "web" has the given keys, and the test's directory as its working directory.
func (s *watchSuite) planWith(c *C, keys string) *plan.Plan {
	text := fmt.Sprintf("services: {web: {override: replace, command: serve, working-dir: %q, %s}}", s.dir, keys)
	layer, err := plan.Parse("base", "base", []byte(text))
	c.Assert(err, IsNil)
	p, err := new(plan.Plan).Add(layer, plan.Placement{})
	c.Assert(err, IsNil)
	return p
}

func (s *watchSuite) readWith(c *C, keys string) (*plan.Revision, error) {
	return s.manager.NewReader()(s.planWith(c, keys).Configs["web"])
}

// publish updates the directory "volume" as a kubelet does. Its files "a" and "b" both hold the version.
func (s *watchSuite) publish(c *C, version int) {
	dir := fmt.Sprint("..v", version)
	s.write(c, "volume/"+dir+"/a", fmt.Sprint(version))
	s.write(c, "volume/"+dir+"/b", fmt.Sprint(version))
	c.Assert(os.Symlink(dir, s.path("volume/..next")), IsNil)
	c.Assert(os.Rename(s.path("volume/..next"), s.path("volume/..data")), IsNil)
	if version == 1 {
		c.Assert(os.Symlink("..data/a", s.path("volume/a")), IsNil)
		c.Assert(os.Symlink("..data/b", s.path("volume/b")), IsNil)
	}
	c.Assert(os.RemoveAll(s.path(fmt.Sprint("volume/..v", version-1))), IsNil)
}

// describe lists a revision's files as "NAME=TEXT".
func (s *watchSuite) describe(r *plan.Revision) string {
	var files []string
	for _, file := range r.Files {
		files = append(files, strings.TrimPrefix(file.Path, s.dir+"/")+"="+file.Data)
	}
	return strings.Join(files, " ")
}

// nextRevision waits for a call of Options.Changed, and returns the cached revision.
func (s *watchSuite) nextRevision(c *C) *plan.Revision {
	select {
	case <-s.changed:
	case <-time.After(time.Minute):
		c.Fatal("no change was noticed")
	}
	r, err := s.manager.Cached(&plan.Config{Name: "web"})
	c.Assert(err, IsNil)
	return r
}

func (s *watchSuite) TestWhatASourceCopies(c *C) {
	s.publish(c, 1)
	s.write(c, "volume/sub/.c", "c")
	c.Assert(errors.Join(
		unix.Mkfifo(s.path("volume/fifo"), 0o600),
		os.Symlink("none", s.path("volume/dangling")),
		os.Symlink("..", s.path("volume/sub/up")),
	), IsNil)
	r, err := s.readWith(c, "files: {out: {source: volume}, single: {source: volume/a}}")
	c.Assert(err, IsNil)
	c.Check(s.describe(r), Equals, "out/a=1 out/b=1 out/sub/.c=c single=1")

	c.Assert(os.RemoveAll(s.path("volume")), IsNil)
	saved, err := s.manager.NewReader()(r.WithSources(r.Sources()))
	c.Assert(err, IsNil)
	c.Check(saved.Hash, Equals, r.Hash)
}

func (s *watchSuite) TestFilesThatCannotBeCopied(c *C) {
	s.write(c, "nul", "secret\x00")
	s.write(c, "large", "")
	s.write(c, "latin/\xe9", "")
	c.Assert(os.Truncate(s.path("large"), 1<<40), IsNil)
	c.Assert(unix.Mkfifo(s.path("fifo"), 0o600), IsNil)
	for i := range plan.MaxFiles + 1 {
		s.write(c, fmt.Sprint("many/", i), "")
	}
	for i := range 5 {
		s.write(c, fmt.Sprint("heavy/", i), "")
		c.Assert(os.Truncate(s.path(fmt.Sprint("heavy/", i)), plan.MaxFileSize), IsNil)
	}
	for keys, want := range map[string]string{
		"files: {out: {source: none}}":  `source of ".*/out": cannot read ".*/none": no such file or directory`,
		"files: {out: {source: fifo}}":  `.*/fifo": not a regular file`,
		"files: {out: {source: large}}": `.*/large" is larger than the limit of 4 MiB for a declared file`,
		"files: {out: {source: many}}":  `.*/many" takes the service past the limit of 1000 declared files`,
		"files: {out: {source: heavy}}": `.*/heavy" takes the service's declared files past the limit of 16 MiB`,
		"files: {out: {source: latin}}": `.* has a name that is not UTF-8`,
		"env-from: {A: none}":           `env-from A: cannot read ".*/none": no such file or directory`,
		"env-from: {A: many}":           `.*/many": not a regular file`,
		"env-from: {A: large}":          `.*/large" is larger than the kernel's limit of 128 KiB for a variable`,
		"env-from: {A: nul}":            `.*/nul" has a NUL byte, which no variable can hold`,
	} {
		_, err := s.readWith(c, keys)
		c.Check(err, ErrorMatches, want)
	}
}

func (s *watchSuite) TestCopiesFollowNoLinkOfAnotherUser(c *C) {
	if os.Geteuid() != 0 {
		c.Skip("giving a link to another user needs root")
	}
	s.publish(c, 1)
	c.Assert(os.Lchown(s.path("volume/b"), 1234, 0), IsNil)
	for _, keys := range []string{"files: {out: {source: volume}}", "env-from: {B: volume/b}"} {
		_, err := s.readWith(c, keys)
		c.Check(err, ErrorMatches, `.* the symlink ".*/volume/b", owned by uid 1234, is not followed, .*`)
	}
}

func (s *watchSuite) TestEnvFromIsBetweenEnvFilesAndEnvironment(c *C) {
	s.write(c, "env", "A=file\nB=file\nC=file\n")
	s.write(c, "value", "from\n")
	r, err := s.readWith(c, "env-files: [env], env-from: {B: value, C: value}, environment: {C: own}")
	c.Assert(err, IsNil)
	c.Check(r.Environment, DeepEquals, map[string]string{"A": "file", "B": "from", "C": "own"})
}

func (s *watchSuite) TestASwapAtAnyPointOfAReadingGivesOneVersion(c *C) {
	s.publish(c, 1)
	for version, swapped := 2, true; swapped; version++ {
		swapped = false
		visits := 0
		r := readCopy(item{s.path("volume"), copySource}, func(string) {
			visits++
			if visits == version-1 {
				s.publish(c, version)
				swapped = true
			}
		})
		c.Assert(r.err, IsNil)
		c.Assert(r.copied, HasLen, 2)
		c.Check(r.copied[0].Data, Equals, r.copied[1].Data)
	}
}

func (s *watchSuite) TestTwoItemsOfOneVolumeAreOfOneVersion(c *C) {
	s.publish(c, 1)
	read := s.manager.NewReader()
	_, err := read(s.planWith(c, "env-from: {A: volume/a}").Configs["web"])
	c.Assert(err, IsNil)
	s.publish(c, 2)
	r, err := read(s.planWith(c, "env-from: {A: volume/a}, files: {out: {source: volume/b}}").Configs["web"])
	c.Assert(err, IsNil)
	c.Check(r.Environment["A"]+" "+s.describe(r), Equals, "2 out=2")
}

func (s *watchSuite) TestSourcesAndVariablesAreWatched(c *C) {
	testutil.SkipIfShort(c)
	s.publish(c, 1)
	s.write(c, "key", "one")
	s.manager.PlanChanged(s.planWith(c, "env-from: {KEY: key}, files: {out: {source: volume}}"))
	c.Check(s.describe(s.nextRevision(c)), Equals, "out/a=1 out/b=1")
	s.publish(c, 2)
	c.Check(s.describe(s.nextRevision(c)), Equals, "out/a=2 out/b=2")
	s.write(c, "key", "two")
	c.Check(s.nextRevision(c).Environment["KEY"], Equals, "two")
}

func (s *watchSuite) TestAnEditOfADeclaredFileIsReportedButNotHashed(c *C) {
	testutil.SkipIfShort(c)
	s.write(c, "in/sub/a", "a")
	s.manager.PlanChanged(s.planWith(c, "files: {etc/conf: {content: a}, www: {source: in}}"))
	hash := s.nextRevision(c).Hash
	for _, edit := range []func(){
		func() { s.write(c, "etc/conf", "a") },
		func() { s.write(c, "etc/conf", "b") },
		func() { c.Assert(os.Chmod(s.path("etc/conf"), 0o600), IsNil) },
		func() { s.write(c, "www/sub/a", "a") },
		func() { s.write(c, "www/sub/a", "b") },
		func() { c.Assert(os.RemoveAll(filepath.Dir(s.path("etc/conf"))), IsNil) },
	} {
		edit()
		c.Check(s.nextRevision(c).Hash, Equals, hash)
	}
}
