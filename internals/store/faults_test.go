package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// watchHealth returns a function that waits for the store's next call of OnHealth's callback, and returns its
// error.
func watchHealth(c *check.C, store *Store) func() error {
	reports := make(chan error, 100)
	store.OnHealth(func(err error) { reports <- err })
	return func() error {
		select {
		case err := <-reports:
			return err
		case <-time.After(waitLimit):
			c.Fatal("timed out waiting for a health report")
			return nil
		}
	}
}

// limitFiles makes writes stop partway, as on a full disk, until lift is called.
func limitFiles(c *check.C, size int) (lift func()) {
	var old syscall.Rlimit
	c.Assert(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old), check.IsNil)
	c.Assert(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(size), Max: old.Max}), check.IsNil)
	return func() { c.Assert(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old), check.IsNil) }
}

func (s *storeSuite) TestAFullDiskIsSurvived(c *check.C) {
	// The limit is high because it also applies to the files that "go test" writes.
	const limit = 1 << 20
	store := Open(s.path)
	health := watchHealth(c, store)
	c.Assert(store.Commit(word("a", "1")), check.IsNil)
	lift := limitFiles(c, limit)
	defer lift()

	big := strings.Repeat("x", limit)
	c.Check(store.Commit(word("small", "2"), word("refused", big)), check.ErrorMatches,
		"cannot save state .*: file too large")
	c.Check(health(), check.ErrorMatches, fmt.Sprintf("cannot save state to %q: file too large", s.path))
	c.Check(s.afterCrash(c), check.DeepEquals, table{"a": "1"})
	c.Check(store.Write(word("kept", big), word("brief", "3")), check.NotNil)
	store.Put(Record{words, "brief", nil})

	lift()
	c.Check(health(), check.IsNil)
	c.Assert(store.Close(), check.IsNil)
	found := s.afterCrash(c)
	c.Check(len(found), check.Equals, 2)
	c.Check(found["a"], check.Equals, "1")
	c.Check(found["kept"], testutil.SameText, big)
}

func (s *storeSuite) TestAnUnusableDirectoryAtStartIsRetried(c *check.C) {
	s.path = filepath.Join(c.MkDir(), "missing", "state")
	store := Open(s.path)
	c.Check(store.Write(word("a", "1")), check.NotNil)
	health := watchHealth(c, store)
	c.Check(health(), check.ErrorMatches, "cannot save state .*: no such file or directory")
	c.Assert(os.Mkdir(filepath.Dir(s.path), 0o700), check.IsNil)
	c.Check(health(), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"a": "1"})
	c.Check(store.Close(), check.IsNil)
}

func (s *storeSuite) TestAFailedSyncUndoesTheCommit(c *check.C) {
	store := Open(s.path)
	store.journal.sync = func(*os.File) error { return syscall.EIO }
	store.PutLater(word("a", "queued"))
	c.Check(store.Commit(word("a", "refused")), check.ErrorMatches, ".*: input/output error")
	c.Check(s.afterCrash(c), check.HasLen, 0)
	c.Assert(store.Close(), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"a": "queued"})
}

func (s *storeSuite) TestACommitSyncsTheFileAndANewName(c *check.C) {
	store := Open(s.path)
	var directories []bool
	store.journal.sync = func(file *os.File) error {
		directories = append(directories, file.Name() == filepath.Dir(s.path))
		return file.Sync()
	}
	c.Assert(store.Write(word("a", "1")), check.IsNil)
	c.Assert(store.Commit(word("b", "2")), check.IsNil)
	c.Assert(store.Commit(word("c", "3")), check.IsNil)
	c.Assert(store.Close(), check.IsNil)
	c.Check(directories, check.DeepEquals, []bool{false, true, false})
}

func (s *storeSuite) TestAHungDiskHoldsUpNobody(c *check.C) {
	store := Open(s.path)
	health := watchHealth(c, store)
	store.timeout = 50 * time.Millisecond
	answer := make(chan struct{})
	store.journal.sync = func(*os.File) error { <-answer; return nil }
	c.Check(store.Commit(word("a", "refused")), check.ErrorMatches, ".*: the disk does not answer")
	c.Check(store.Commit(word("b", "refused")), check.ErrorMatches, ".*: the disk does not answer")
	c.Check(health(), check.ErrorMatches, ".*: the disk does not answer")
	store.Put(word("c", "queued"))
	close(answer)
	c.Check(health(), check.IsNil)
	c.Assert(store.Close(), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"c": "queued"})
}

func (s *storeSuite) TestADeletedFileComesBack(c *check.C) {
	store := Open(s.path)
	c.Assert(store.Commit(word("a", "1")), check.IsNil)
	c.Assert(os.Remove(s.path), check.IsNil)
	c.Assert(store.Commit(word("b", "2")), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"a": "1", "b": "2"})
	c.Check(store.Close(), check.IsNil)
}

func (s *storeSuite) TestANewerFileIsNeverChanged(c *check.C) {
	const newer = `{"format":"pebble-state","length":"unknown","version":2}` + "\nsomething new"
	c.Assert(os.WriteFile(s.path, []byte(newer), 0o600), check.IsNil)
	store := Open(s.path)
	const reason = "cannot use state file .*, so nothing is saved: it has format version 2, .*"
	c.Check(watchHealth(c, store)(), check.ErrorMatches, reason)
	store.Put(word("a", "1"))
	c.Check(store.Write(word("b", "2")), check.ErrorMatches, reason)
	c.Check(store.Commit(word("c", "3")), check.ErrorMatches, reason)
	c.Check(store.Close(), check.IsNil)
	c.Check(string(contentsOf(c, s.path)), check.Equals, newer)
}

func (s *storeSuite) TestAFIFOIsNotRead(c *check.C) {
	c.Assert(syscall.Mkfifo(s.path, 0o600), check.IsNil)
	store := Open(s.path)
	c.Check(store.Fresh(), check.Equals, false, check.Commentf("something is at the path, though it cannot be read"))
	c.Check(store.Commit(word("a", "1")), check.ErrorMatches, ".*: it is not a regular file")
}

func (s *storeSuite) TestAnUnencodableValueSpoilsNoOther(c *check.C) {
	store := Open(s.path)
	health := watchHealth(c, store)
	bad := Record{words, "bad", make(chan int)}
	c.Check(store.Commit(word("a", "1"), bad), check.ErrorMatches, `cannot encode "bad" in table "words": .*`)
	store.Put(bad, word("b", "2"))
	c.Check(health(), check.ErrorMatches, `.*cannot encode "bad".*`)
	c.Assert(store.Close(), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"b": "2"})
}
