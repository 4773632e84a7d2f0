package filestate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

func Test(t *testing.T) { TestingT(t) }

type filesSuite struct {
	dir, stateFile string
	store          *store.Store
	manager        *Manager
}

var _ = Suite(&filesSuite{})

func (s *filesSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	s.stateFile = filepath.Join(c.MkDir(), "state")
	s.store = store.Open(s.stateFile)
	s.manager = New(s.store)
}

func (s *filesSuite) TearDownTest(c *C) { c.Check(s.store.Close(), IsNil) }

func (s *filesSuite) restartDaemon(c *C) {
	c.Assert(s.store.Close(), IsNil)
	s.store = store.Open(s.stateFile)
	s.manager = New(s.store)
}

func (s *filesSuite) path(name string) string { return filepath.Join(s.dir, name) }

func (s *filesSuite) write(c *C, name, text string) {
	c.Assert(os.WriteFile(s.path(name), []byte(text), 0o644), IsNil)
}

// files returns a declared file for each "NAME=TEXT".
func (s *filesSuite) files(entries ...string) (files []plan.File) {
	for _, entry := range entries {
		name, text, _ := strings.Cut(entry, "=")
		files = append(files, plan.File{Path: s.path(name), Entry: s.path(name), Data: text, Mode: 0o644})
	}
	return files
}

func (s *filesSuite) tryPut(service string, entries ...string) error {
	return s.manager.Put(context.Background(), service, s.files(entries...))
}

func (s *filesSuite) put(c *C, service string, entries ...string) {
	c.Assert(s.tryPut(service, entries...), IsNil)
}

// tree lists all that is in the test's directory, as "FILE=TEXT", "DIR/" and "LINK->TARGET".
func (s *filesSuite) tree(c *C) string {
	var entries []string
	err := filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, s.dir+"/")
		switch {
		case err != nil || path == s.dir:
		case entry.IsDir():
			entries = append(entries, name+"/")
		case entry.Type() == fs.ModeSymlink:
			var target string
			target, err = os.Readlink(path)
			entries = append(entries, name+"->"+target)
		default:
			var text []byte
			text, err = os.ReadFile(path)
			entries = append(entries, name+"="+string(text))
		}
		return err
	})
	c.Assert(err, IsNil)
	return strings.Join(entries, " ")
}

func (s *filesSuite) stat(c *C, name string) (stat unix.Stat_t) {
	c.Assert(unix.Lstat(s.path(name), &stat), IsNil)
	return stat
}

func needRoot(c *C) {
	if os.Geteuid() != 0 {
		c.Skip("it needs root")
	}
}

func (s *filesSuite) TestEachVersionOfAFileIsModifiedInALaterSecond(c *C) {
	s.write(c, "settings.py", "original")
	for _, entries := range [][]string{{"settings.py=4"}, {"settings.py=0"}, {"settings.py=4"}, nil} {
		before := s.stat(c, "settings.py").Mtim.Sec
		s.put(c, "web", entries...)
		c.Check(s.stat(c, "settings.py").Mtim.Sec > before, Equals, true, Commentf("%q", entries))
	}

	nextYear := time.Now().AddDate(1, 0, 0)
	c.Assert(os.Chtimes(s.path("settings.py"), nextYear, nextYear), IsNil)
	s.put(c, "web", "settings.py=4")
	written := s.stat(c, "settings.py").Mtim
	c.Check(time.Unix(written.Unix()).After(time.Now()), Equals, false, Commentf("a wrong time is not passed on"))
}

func (s *filesSuite) TestWritesAndDrops(c *C) {
	defer unix.Umask(unix.Umask(0o077))
	s.put(c, "web", "a=1", "d/e/b=")
	c.Check(s.tree(c), Equals, "a=1 d/ d/e/ d/e/b=")
	c.Check(attributesOf(s.stat(c, "a")), Equals, ownAttributes(0o644))
	c.Check(attributesOf(s.stat(c, "d/e")), Equals, ownAttributes(0o755))
	c.Check(s.manager.Services(), DeepEquals, []string{"web"})

	inode := s.stat(c, "a").Ino
	s.put(c, "web", "a=1", "d/c=2")
	c.Check(s.tree(c), Equals, "a=1 d/ d/c=2")
	c.Check(s.stat(c, "a").Ino, Equals, inode)

	s.restartDaemon(c)
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "")
	c.Check(s.manager.Services(), HasLen, 0)
}

func (s *filesSuite) TestOriginalsComeBack(c *C) {
	s.write(c, "file", "old\xff")
	c.Assert(unix.Chmod(s.path("file"), 0o2750), IsNil)
	s.write(c, "target", "kept")
	c.Assert(os.Symlink("target", s.path("link")), IsNil)
	s.put(c, "web", "file=1", "link=1")
	s.put(c, "web", "file=2", "link=2")
	c.Check(s.tree(c), Equals, "file=2 link=2 target=kept")

	s.restartDaemon(c)
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "file=old\xff link->target target=kept")
	c.Check(attributesOf(s.stat(c, "file")).Mode, Equals, uint32(0o2750))
}

func (s *filesSuite) TestNeverDeletesWhatItDidNotWrite(c *C) {
	s.write(c, "same", "1")
	c.Assert(os.Chmod(s.path("same"), 0o644), IsNil)
	c.Assert(os.Mkdir(s.path("theirs"), 0o755), IsNil)
	s.put(c, "web", "edited=1", "ours/a=1", "same=1", "theirs/a=1")
	s.write(c, "edited", "2")
	s.write(c, "ours/b", "2")
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "edited=2 ours/ ours/b=2 same=1 theirs/")
}

func (s *filesSuite) TestOnlyAnEditBetweenDaemonsBecomesTheOriginal(c *C) {
	s.put(c, "web", "between=1", "during=1")
	s.write(c, "during", "edit")
	s.put(c, "web", "between=1", "during=1")
	s.restartDaemon(c)
	s.write(c, "between", "image")
	s.put(c, "web", "between=2", "during=2")
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "between=image")
}

func (s *filesSuite) TestAWriteThatTheLastDaemonCouldNotRecordIsStillDropped(c *C) {
	s.put(c, "web", "a=one")
	s.write(c, "a", "two")
	s.restartDaemon(c)
	s.put(c, "web", "a=two")
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "")
}

func (s *filesSuite) TestAnEditedCopyOfATemplateNeverBecomesTheOriginal(c *C) {
	files := s.files("conf=secret")
	files[0].IsExpanded = true
	c.Assert(s.manager.Put(context.Background(), "web", files), IsNil)
	s.write(c, "conf", "secret, and an edit")
	s.restartDaemon(c)
	c.Assert(s.manager.Put(context.Background(), "web", files), IsNil)
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "")
}

func (s *filesSuite) TestSavesNoneOfItsOwnBytes(c *C) {
	const secret = "the password"
	s.put(c, "web", "a="+secret)
	s.restartDaemon(c)
	s.put(c, "db", "a=other")
	s.restartDaemon(c)
	state, err := os.ReadFile(s.stateFile)
	c.Assert(err, IsNil)
	c.Check(string(state), Matches, "(?s).*"+digestOf([]byte("other"))+".*")
	c.Check(string(state), Not(Matches), "(?s).*("+secret+"|"+base64.StdEncoding.EncodeToString([]byte(secret))+").*")
}

func (s *filesSuite) TestAPathPassesBetweenServices(c *C) {
	s.write(c, "a", "old")
	s.put(c, "web", "a=1", "b=1")
	s.put(c, "db", "a=2", "b=1")
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "a=2 b=1")
	s.put(c, "db")
	c.Check(s.tree(c), Equals, "a=old")
}

func (s *filesSuite) TestAHandoverMayRaceWithTheDrop(c *C) {
	owner, next := "web", "db"
	for i := range 50 {
		var puts sync.WaitGroup
		puts.Go(func() { c.Check(s.tryPut(owner), IsNil) })
		puts.Go(func() { c.Check(s.tryPut(next, "d/a=1", fmt.Sprint("d/b=", i)), IsNil) })
		puts.Wait()
		c.Assert(s.tree(c), Equals, fmt.Sprint("d/ d/a=1 d/b=", i))
		owner, next = next, owner
	}
}

func (s *filesSuite) TestAFileBecomesADirectoryAndBack(c *C) {
	for _, before := range []string{"", "x=old"} {
		if before != "" {
			s.write(c, "x", "old")
		}
		for _, second := range []string{"web", "db"} {
			s.put(c, "web", "x=1")
			s.put(c, second, "x/d/a=2")
			s.put(c, second, "x/d/a=2", "x/b=2")
			c.Check(s.tree(c), Equals, "x/ x/b=2 x/d/ x/d/a=2")
			s.put(c, "web", "x=3")
			c.Check(s.tree(c), Equals, "x=3")
			s.put(c, second, "x/a=4")
			s.put(c, second)
			c.Check(s.tree(c), Equals, before)
		}
	}
}

func (s *filesSuite) TestTwoSpellingsAreOneFile(c *C) {
	c.Assert(os.Mkdir(s.path("run"), 0o755), IsNil)
	c.Assert(os.Symlink("run", s.path("var")), IsNil)
	s.put(c, "web", "var/a=1")
	s.put(c, "web", "run/a=1")
	c.Check(s.tree(c), Equals, "run/ run/a=1 var->run")
	c.Check(s.tryPut("web", "run/a=1", "var/a=2"), ErrorMatches, ".* another declared path leads to .*")
	s.put(c, "web")
	c.Check(s.tree(c), Equals, "run/ var->run")
}

func (s *filesSuite) TestARefusalChangesNothing(c *C) {
	s.put(c, "web", "a=1", "made/a=1")
	s.write(c, "made/theirs", "")
	s.write(c, "plain", "")
	s.write(c, "large", strings.Repeat("a", plan.MaxFileSize+1))
	c.Assert(unix.Mkfifo(s.path("fifo"), 0o600), IsNil)
	for name, want := range map[string]string{
		"made":    "a directory is there .*",
		"plain/a": ".* a file is in the place of one of its directories",
		"large":   "the file that is there is larger than the limit of 4 MiB, .*",
		"fifo":    "a FIFO, a socket or a device is there; .*",
	} {
		c.Check(s.tryPut("web", "a=2", "new/a=2", name+"=2"), ErrorMatches, `cannot write ".*/`+name+`": `+want)
	}
	files := s.files("a=2")
	files[0].Owner.User = "no-such-user"
	c.Check(s.manager.Put(context.Background(), "web", files), ErrorMatches, `.*/a": unknown user "no-such-user"`)

	c.Assert(errors.Join(os.Remove(s.path("large")), os.Remove(s.path("fifo"))), IsNil)
	c.Check(s.tree(c), Equals, "a=1 made/ made/a=1 made/theirs= plain=")
}

func (s *filesSuite) TestEdited(c *C) {
	edited := func() string {
		return strings.ReplaceAll(s.manager.Edited(context.Background(), "web").String(), s.dir, "")
	}
	entries := []string{"bytes=1", "gone=1", "link=1", "mode=1", "same=1"}
	s.put(c, "web", entries...)
	c.Check(edited(), Equals, "")
	s.write(c, "bytes", "2")
	s.write(c, "same", "1")
	c.Assert(errors.Join(os.Remove(s.path("gone")), os.Remove(s.path("link"))), IsNil)
	c.Assert(errors.Join(os.Symlink("same", s.path("link")), os.Chmod(s.path("mode"), 0o600)), IsNil)
	c.Check(edited(), Equals, "files./bytes, files./gone, files./link, files./mode")

	s.put(c, "web", entries...)
	c.Check(edited(), Equals, "")
	s.write(c, "bytes", "2")
	c.Assert(s.tryPut("web", "bytes/a=1"), NotNil)
	c.Check(edited(), Equals, "")
}

// The transaction's goroutine is ended at each point in turn, and the state file is copied as it is at that moment.
func (s *filesSuite) TestTheNextDaemonUndoesAWriteThatWasCutShort(c *C) {
	for lastVisit, finished := 1, false; !finished; lastVisit += 7 {
		s.write(c, "a", "old")
		s.put(c, "web", "b=1")
		survivor := filepath.Join(c.MkDir(), "state")
		ended := make(chan bool)
		visits := 0
		go func() {
			t := &transaction{m: s.manager, service: "web", done: make(chan struct{})}
			t.disk.visit = func(string) {
				visits++
				if visits == lastVisit {
					state, err := os.ReadFile(s.stateFile)
					c.Check(errors.Join(err, os.WriteFile(survivor, state, 0o600)), IsNil)
					defer close(ended)
					runtime.Goexit()
				}
			}
			_, err := t.run(context.Background(), s.files("a=2", "b=2", "c=2"))
			c.Check(err, IsNil)
			ended <- true
		}()
		finished = <-ended
		if !finished {
			s.stateFile = survivor
		}
		s.restartDaemon(c)
		s.put(c, "web")
		c.Assert(s.tree(c), Equals, "a=old", Commentf("cut short at visit %d", lastVisit))
	}
}

func (s *filesSuite) TestOwners(c *C) {
	needRoot(c)
	s.write(c, "a", "old")
	c.Assert(os.Chown(s.path("a"), 11, 12), IsNil)
	files := s.files("a=1", "b=1")
	files[0].Owner = account.Spec{UserID: new(1234), GroupID: new(4321)}
	files[1].Owner = account.Spec{GroupID: new(4321)}
	c.Assert(s.manager.Put(context.Background(), "web", files), IsNil)
	c.Check(attributesOf(s.stat(c, "a")), Equals, attributes{0o644, 1234, 4321})
	c.Check(attributesOf(s.stat(c, "b")), Equals, attributes{0o644, 0, 4321})
	s.put(c, "web")
	c.Check([]uint32{s.stat(c, "a").Uid, s.stat(c, "a").Gid}, DeepEquals, []uint32{11, 12})
}

func (s *filesSuite) TestFollowsNoLinkOfAnotherUser(c *C) {
	needRoot(c)
	c.Assert(errors.Join(os.Mkdir(s.path("private"), 0o700), os.Symlink("private", s.path("link"))), IsNil)
	c.Assert(os.Lchown(s.path("link"), 1234, 0), IsNil)
	c.Check(s.tryPut("web", "link/a=1"), ErrorMatches, `cannot write .*: the symlink ".*/link", owned by uid 1234, .*`)
	c.Check(s.tree(c), Equals, "link->private private/")
}

// inMountNamespace reports whether the test has a mount namespace of its own. If it has none, the test has been run
// again in a child that has one, and the caller must return.
func inMountNamespace(c *C) bool {
	const marker = "FILESTATE_TEST_HAS_MOUNT_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	needRoot(c)
	child := exec.Command(os.Args[0], "-check.f", c.TestName())
	child.Env = append(os.Environ(), marker+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	output, err := child.CombinedOutput()
	if errors.Is(err, unix.EPERM) {
		c.Skip("it needs a mount namespace")
	}
	c.Check(err, IsNil, Commentf("%s", output))
	return false
}

func (s *filesSuite) TestFaultsOfTheFileSystem(c *C) {
	if !inMountNamespace(c) {
		return
	}
	c.Assert(unix.Mount("tmpfs", s.dir, "tmpfs", 0, "size=256k"), IsNil)
	defer func() { c.Check(unix.Unmount(s.dir, unix.MNT_DETACH), IsNil) }()
	s.put(c, "web", "a=1", "b=1")

	err := s.tryPut("web", "a=2", "d/large="+strings.Repeat("a", 1<<20))
	c.Check(errors.Is(err, unix.ENOSPC), Equals, true)
	c.Check(err, ErrorMatches, `cannot write ".*/d/large": no space left on device`)
	c.Check(s.tree(c), Equals, "a=1 b=1")

	c.Assert(unix.Mount(s.path("a"), s.path("a"), "", unix.MS_BIND, ""), IsNil)
	c.Check(s.tryPut("web", "a=2", "b=2"), ErrorMatches, ".* a file that is mounted by itself cannot be renamed over.*")
	c.Check(s.tree(c), Equals, "a=1 b=1")

	c.Assert(unix.Mount("", s.dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""), IsNil)
	c.Check(s.tryPut("web", "a=1", "b=1"), IsNil)
	c.Check(s.tryPut("web", "a=1", "b=2"), ErrorMatches, ".*: read-only file system; mount a writable volume .*")
}

func (s *filesSuite) TestPutInPlaceOverwritesOnlyItsOwnFilesThatHaveRoom(c *C) {
	if !inMountNamespace(c) {
		return
	}
	c.Assert(unix.Mount("tmpfs", s.dir, "tmpfs", 0, "size=64k"), IsNil)
	defer func() { c.Check(unix.Unmount(s.dir, unix.MNT_DETACH), IsNil) }()
	template := s.files("a=first", "b=1")
	template[0].IsExpanded = true
	c.Assert(s.manager.Put(context.Background(), "web", template), IsNil)
	// A file that is open but has no name fills the disk, and stays out of the tree.
	filler, err := os.Create(s.path("filler"))
	c.Assert(err, IsNil)
	defer filler.Close()
	c.Assert(os.Remove(filler.Name()), IsNil)
	_, err = filler.Write(make([]byte, 1<<20))
	c.Assert(errors.Is(err, unix.ENOSPC), Equals, true)
	putInPlace := func(entries ...string) error {
		return s.manager.PutInPlace(context.Background(), "web", s.files(entries...))
	}
	const isFull = ".*no space left on device"

	c.Check(s.tryPut("web", "a=2", "b=longer"), ErrorMatches, isFull)
	// The last daemon may have overwritten a file and been unable to record that. Here the test does it.
	edited, err := os.OpenFile(s.path("a"), os.O_WRONLY, 0)
	c.Assert(err, IsNil)
	_, err = edited.WriteString("later")
	c.Assert(errors.Join(err, edited.Close()), IsNil)
	s.restartDaemon(c)
	c.Check(putInPlace("a=2", "b=longer"), IsNil)
	c.Check(s.tree(c), Equals, "a=2 b=longer")
	c.Check(s.manager.Edited(context.Background(), "web"), HasLen, 0)

	c.Check(putInPlace("a=3", "b="+strings.Repeat("b", 1<<17)), ErrorMatches, isFull)
	c.Assert(os.Link(s.path("b"), s.path("link")), IsNil)
	c.Check(putInPlace("a=3", "b=3"), ErrorMatches, isFull)
	c.Check(s.tree(c), Equals, "a=2 b=longer link=longer")
}
