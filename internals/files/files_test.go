package files_test

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/files"
	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

type filesSuite struct {
	dir   string
	umask int
}

var _ = Suite(&filesSuite{})

func (s *filesSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	s.umask = unix.Umask(0o077)
}

func (s *filesSuite) TearDownTest(*C) { unix.Umask(s.umask) }

func (s *filesSuite) path(name string) string { return s.dir + "/" + name }

func (s *filesSuite) create(c *C, name, content string) {
	c.Assert(os.MkdirAll(filepath.Dir(s.path(name)), 0o700), IsNil)
	c.Assert(os.WriteFile(s.path(name), []byte(content), 0o600), IsNil)
}

func (s *filesSuite) content(c *C, name string) string {
	data, err := os.ReadFile(s.path(name))
	c.Assert(err, IsNil)
	return string(data)
}

func (s *filesSuite) stat(c *C, name string) (mode fs.FileMode, uid, gid int) {
	info, err := os.Lstat(s.path(name))
	c.Assert(err, IsNil)
	owner := info.Sys().(*syscall.Stat_t)
	return info.Mode(), int(owner.Uid), int(owner.Gid)
}

func (s *filesSuite) mode(c *C, name string) string {
	mode, _, _ := s.stat(c, name)
	return mode.String()
}

// names returns the names that List gives for a directory and a pattern, joined by spaces.
func (s *filesSuite) names(c *C, dir, pattern string) string {
	entries, err := files.List(s.path(dir), pattern, false)
	c.Assert(err, IsNil)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return strings.Join(names, " ")
}

func (s *filesSuite) TestWriteReplacesAtomically(c *C) {
	s.create(c, "f", "old")
	earlier, err := files.Open(s.path("f"))
	c.Assert(err, IsNil)
	defer earlier.Close()

	large := bytes.Repeat([]byte("new"), 2<<20)
	c.Assert(files.Write(client.WriteFile{Path: s.path("f")}, bytes.NewBuffer(large)), IsNil)
	c.Check(s.content(c, "f"), testutil.SameText, string(large))
	c.Check(s.mode(c, "f"), Equals, "-rw-r--r--")
	c.Check(s.names(c, "", ""), Equals, "f")
	c.Check(iotest.TestReader(earlier, []byte("old")), IsNil)
}

func (s *filesSuite) TestWriteReplacesASymlink(c *C) {
	s.create(c, "target", "kept")
	c.Assert(os.Symlink("target", s.path("link")), IsNil)
	c.Assert(files.Write(client.WriteFile{Path: s.path("link"), Permissions: "777"}, strings.NewReader("new")), IsNil)
	c.Check(s.mode(c, "link"), Equals, "-rwxrwxrwx")
	c.Check(s.content(c, "target"), Equals, "kept")
}

func (s *filesSuite) TestWriteTakesTheLongestName(c *C) {
	name := strings.Repeat("n", unix.NAME_MAX)
	c.Assert(files.Write(client.WriteFile{Path: s.path(name)}, strings.NewReader("x")), IsNil)
	c.Check(s.content(c, name), Equals, "x")
}

func (s *filesSuite) TestWriteWithParentsAndOwner(c *C) {
	if os.Getuid() != 0 {
		c.Skip("giving files away needs root")
	}
	owner := client.Owner{UserID: new(4321), GroupID: new(7)}
	file := client.WriteFile{Path: s.path("a/b/f"), MakeDirs: true, Permissions: "600", Owner: owner}
	c.Assert(files.Write(file, strings.NewReader("x")), IsNil)
	for name, want := range map[string]string{"a": "drwxr-xr-x", "a/b": "drwxr-xr-x", "a/b/f": "-rw-------"} {
		mode, uid, gid := s.stat(c, name)
		c.Check(mode.String(), Equals, want)
		c.Check([]int{uid, gid}, DeepEquals, []int{4321, 7})
	}
}

func (s *filesSuite) TestFailedWriteLeavesNothing(c *C) {
	s.create(c, "f", "old")
	s.create(c, "dir/f", "")
	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	c.Check(files.Write(client.WriteFile{Path: s.path("f")}, cut), ErrorMatches, `cannot write ".*/f": unexpected EOF`)

	for _, t := range []struct {
		file    client.WriteFile
		kind    client.ErrorKind
		message string
	}{
		{client.WriteFile{Path: "f"}, client.ErrorKindGenericFileError, `cannot use "f": paths must be absolute`},
		{
			client.WriteFile{Path: s.path("no/f")},
			client.ErrorKindNotFound,
			`cannot write ".*/no/f": no such file or directory`,
		},
		{client.WriteFile{Path: s.path("dir")}, client.ErrorKindGenericFileError, `.*: is a directory`},
		{
			client.WriteFile{Path: s.path("new/"), MakeDirs: true},
			client.ErrorKindGenericFileError,
			`.*: is a directory`,
		},
		{
			client.WriteFile{Path: s.path("f/a/f"), MakeDirs: true},
			client.ErrorKindGenericFileError,
			`.*: not a directory`,
		},
		{
			client.WriteFile{Path: s.path("f"), Permissions: "1000"},
			client.ErrorKindGenericFileError,
			`.*3-digit octal.*`,
		},
		{
			client.WriteFile{Path: s.path("a/f"), MakeDirs: true, Owner: client.Owner{User: "no-such-user"}},
			client.ErrorKindGenericFileError,
			`.*unknown user "no-such-user"`,
		},
	} {
		err := files.Write(t.file, strings.NewReader("new"))
		c.Check(err, ErrorMatches, t.message)
		c.Check(files.Kind(err), Equals, t.kind, Commentf("%v", err))
	}
	c.Check(s.names(c, "", ""), Equals, "dir f")
	c.Check(s.content(c, "f"), Equals, "old")
}

func (s *filesSuite) TestUnfinishedFileHasNoName(c *C) {
	probe, err := os.OpenFile(s.dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		c.Skip("this file system has no O_TMPFILE")
	}
	probe.Close()

	content, upload := io.Pipe()
	written := make(chan error)
	go func() { written <- files.Write(client.WriteFile{Path: s.path("f")}, content) }()
	_, err = upload.Write([]byte("so far"))
	c.Check(err, IsNil)
	c.Check(s.names(c, "", ""), Equals, "")
	upload.Close()
	c.Check(<-written, IsNil)
	c.Check(s.names(c, "", ""), Equals, "f")
}

func (s *filesSuite) TestOpenTakesOnlyRegularFiles(c *C) {
	c.Assert(unix.Mkfifo(s.path("fifo"), 0o600), IsNil)
	for _, path := range []string{s.path("fifo"), s.dir, os.DevNull} {
		_, err := files.Open(path)
		c.Check(err, ErrorMatches, ".*: not a regular file")
		c.Check(files.Kind(err), Equals, client.ErrorKindGenericFileError)
	}
	_, err := files.Open(s.path("missing"))
	c.Check(err, ErrorMatches, "stat .*/missing: no such file or directory")
	c.Check(files.Kind(err), Equals, client.ErrorKindNotFound)
}

func (s *filesSuite) TestMakeDir(c *C) {
	s.create(c, "file", "")
	c.Check(files.MakeDir(client.MakeDir{Path: s.path("a")}), IsNil)
	c.Check(files.MakeDir(client.MakeDir{Path: s.path("a")}), ErrorMatches, "mkdir .*/a: file exists")
	c.Check(files.Kind(files.MakeDir(client.MakeDir{Path: s.path("x/y")})), Equals, client.ErrorKindNotFound)
	c.Check(files.MakeDir(client.MakeDir{Path: s.path("file"), MakeParents: true}), ErrorMatches, ".*: file exists")
	c.Check(files.MakeDir(client.MakeDir{Path: s.path("a/b//c/"), MakeParents: true, Permissions: "770"}), IsNil)
	c.Check(files.MakeDir(client.MakeDir{Path: s.path("a/b/c"), MakeParents: true, Permissions: "700"}), IsNil)
	c.Check([]string{s.mode(c, "a"), s.mode(c, "a/b"), s.mode(c, "a/b/c")}, DeepEquals,
		[]string{"drwxr-xr-x", "drwxrwx---", "drwxrwx---"})
}

func (s *filesSuite) TestIdenticalRequestsAtOnceAllSucceed(c *C) {
	var requests sync.WaitGroup
	for range 16 {
		requests.Go(func() {
			file := client.WriteFile{Path: s.path("a/b/c/d/f"), MakeDirs: true}
			c.Check(files.Write(file, strings.NewReader("same")), IsNil)
		})
	}
	requests.Wait()
	c.Check(s.names(c, "a/b/c/d", ""), Equals, "f")
}

func (s *filesSuite) TestRemove(c *C) {
	s.create(c, "kept/f", "")
	s.create(c, "tree/f", "")
	c.Assert(os.Symlink("../kept", s.path("tree/link")), IsNil)
	c.Check(files.Remove(client.RemovePath{Path: s.path("tree/f")}), IsNil)
	c.Check(files.Kind(files.Remove(client.RemovePath{Path: s.path("tree/f")})), Equals, client.ErrorKindNotFound)
	c.Check(files.Remove(client.RemovePath{Path: s.path("tree")}), ErrorMatches, ".*: directory not empty")
	c.Check(files.Remove(client.RemovePath{Path: "no-such-file"}), testutil.ErrorIs, files.ErrRelative)
	for range 2 {
		c.Check(files.Remove(client.RemovePath{Path: s.path("tree"), Recursive: true}), IsNil)
	}
	c.Check(s.names(c, "", ""), Equals, "kept")
	c.Check(s.names(c, "kept", ""), Equals, "f")
}

func (s *filesSuite) TestList(c *C) {
	s.create(c, "a.txt", "12345")
	s.create(c, "sub/f", "")
	c.Assert(os.Chmod(s.path("a.txt"), fs.ModeSetuid|0o064), IsNil)
	c.Assert(os.Chtimes(s.path("a.txt"), time.Time{}, time.Unix(1e9, 5)), IsNil)
	c.Assert(os.Symlink("sub", s.path("link")), IsNil)
	c.Assert(unix.Mkfifo(s.path(".fifo"), 0o600), IsNil)

	entries, err := files.List(s.dir+"/", "", false)
	c.Assert(err, IsNil)
	c.Assert(entries, HasLen, 4)
	types := []client.FileType{client.TypeNamedPipe, client.TypeFile, client.TypeSymlink, client.TypeDirectory}
	for i, want := range types {
		c.Check(entries[i].Type, Equals, want)
		c.Check(entries[i].Size != nil, Equals, want == client.TypeFile)
	}
	file := entries[1]
	c.Check(file.Path, Equals, s.path("a.txt"))
	c.Check(*file.Size, Equals, int64(5))
	c.Check(file.Permissions, Equals, client.Permissions("064"))
	c.Check(file.LastModified.Equal(time.Unix(1e9, 0)), Equals, true, Commentf("%v", file.LastModified))
	c.Check(file.UserID, Equals, os.Getuid())

	c.Check(s.names(c, "", "[al]*"), Equals, "a.txt link")
	c.Check(s.names(c, "a.txt", ""), Equals, "a.txt")
	c.Check(s.names(c, "a.txt", "b*"), Equals, "")

	entries, err = files.List(s.path("link/"), "", true)
	c.Assert(err, IsNil)
	c.Check(entries[0].Path, Equals, s.path("link"))
	c.Check(entries[0].Type, Equals, client.TypeDirectory)

	for _, pattern := range []string{"[", "a*["} {
		_, err = files.List(c.MkDir(), pattern, false)
		c.Check(err, ErrorMatches, "cannot match .*: syntax error in pattern")
	}
}
