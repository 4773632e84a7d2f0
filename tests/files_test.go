package tests

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// filesSuite tests the files API, and the copying of $PEBBLE_COPY_ONCE.
type filesSuite struct{ fixture }

var _ = suite(&filesSuite{})

func (s *filesSuite) TestAnyNameMakesTheRoundTrip(c *C) {
	d := s.run(c, "")
	names := []string{`a "b", é;.txt`, `back\slash\`, "star*", "100%0A", "line\r\nContent-Type: x\r\n\r\n", " padded "}
	for _, name := range names {
		c.Assert(d.Push(d.ctx, client.WriteFile{Path: d.path(name)}, strings.NewReader(name)), IsNil)
		c.Check(d.read(name), Equals, name)
		var pulled strings.Builder
		c.Check(d.Pull(d.ctx, d.path(name), &pulled), IsNil)
		c.Check(pulled.String(), Equals, name)
	}
	d.untilLogged(fmt.Sprintf(`"event":"authz_admin:%d,push_file"`, os.Getuid()))
	d.untilLogged(fmt.Sprintf(`"event":"authz_admin:%d,pull_file"`, os.Getuid()))
	c.Check(d.log(), Not(Contains), "\nContent-Type")
}

func (s *filesSuite) TestLargeFileTakesLittleMemory(c *C) {
	if raceEnabled() {
		c.Skip("the race detector has memory needs of its own")
	}
	d := s.run(c, "")
	peak := func() uint64 { return must(must(procfs.NewProc(d.cmd.Process.Pid))(c).NewStatus())(c).VmHWM }
	before := peak()
	pushed, pulled := sha256.New(), sha256.New()
	content := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 64<<20), pushed)
	c.Assert(d.Push(d.ctx, client.WriteFile{Path: d.path("large")}, content), IsNil)
	c.Assert(d.Pull(d.ctx, d.path("large"), pulled), IsNil)
	c.Check(pulled.Sum(nil), DeepEquals, pushed.Sum(nil))
	after := peak()
	c.Check(after < before+5<<20, Equals, true, Commentf("the peak rose from %d to %d", before, after))
}

func (s *filesSuite) TestErrorKinds(c *C) {
	d := s.run(c, "")
	c.Assert(syscall.Mkfifo(d.path("fifo"), 0o600), IsNil)
	list := func(filter client.FileFilter) error {
		_, err := d.ListFiles(d.ctx, filter)
		return err
	}
	large := bytes.NewReader(make([]byte, 4<<20))
	for i, t := range []struct {
		err    error
		kind   client.ErrorKind
		status int
	}{
		{d.Pull(d.ctx, d.path("missing"), io.Discard), client.ErrorKindNotFound, 0},
		{d.Pull(d.ctx, d.path("fifo"), io.Discard), client.ErrorKindGenericFileError, 0},
		{d.Push(d.ctx, client.WriteFile{Path: d.path("no/f")}, large), client.ErrorKindNotFound, 0},
		{d.MakeDir(d.ctx, client.MakeDir{Path: d.work}), client.ErrorKindGenericFileError, 0},
		{d.RemovePath(d.ctx, client.RemovePath{Path: d.path("missing")}), client.ErrorKindNotFound, 0},
		{list(client.FileFilter{Path: d.path("missing")}), client.ErrorKindNotFound, http.StatusNotFound},
		{list(client.FileFilter{Path: d.work, Pattern: "["}), client.ErrorKindGenericFileError, http.StatusBadRequest},
		{list(client.FileFilter{Path: "relative"}), "", http.StatusBadRequest},
	} {
		failure, ok := errors.AsType[*client.Error](t.err)
		c.Assert(ok, Equals, true, Commentf("row %d: %v", i, t.err))
		c.Check(failure.Kind, Equals, t.kind, Commentf("row %d", i))
		c.Check(failure.StatusCode, Equals, t.status, Commentf("row %d", i))
	}
}

const uploadBoundary = "0123456789abcdef0123456789abcdef"

func uploadPart(disposition, content string) string {
	return "--" + uploadBoundary + "\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + content + "\r\n"
}

// postUpload sends a hand-made multipart form that the daemon should refuse, and returns the error.
func postUpload(d *daemon, form string) *client.Error {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", d.socket)
	}}
	defer transport.CloseIdleConnections()
	const contentType = "multipart/form-data; boundary=" + uploadBoundary
	web := &http.Client{Transport: transport}
	reply, err := web.Post("http://localhost/v1/files", contentType, strings.NewReader(form))
	d.c.Assert(err, IsNil)
	defer reply.Body.Close()
	d.c.Assert(reply.StatusCode, Equals, http.StatusBadRequest)
	var envelope client.Envelope[*client.Error]
	d.c.Assert(json.NewDecoder(reply.Body).Decode(&envelope), IsNil)
	return envelope.Result
}

func (s *filesSuite) TestBadUploadChangesNothing(c *C) {
	d := s.run(c, "")
	path := d.write("dir/f", "old")
	request := uploadPart(`name="request"`, `{"action":"write","files":[{"path":"`+path+`"}]}`)
	file := uploadPart(`name="files"; filename="`+path+`"`, "new")
	end := "--" + uploadBoundary + "--\r\n"
	for _, t := range []struct{ form, message string }{
		{request + file, "unexpected EOF"},
		{file + request + end, `the first part must be named "request"`},
		{end, `the first part must be named "request"`},
		{uploadPart(`name="request"`, `{"action":"write"}`) + end, "no file is listed"},
		{uploadPart(`name="request"`, "{") + end, "the first part does not decode: .*"},
		{request + uploadPart(`name="other"`, "") + end, `a part is named "other", not "files"`},
		{request + uploadPart(`name="files"; filename="`+path+`2"`, "") + end, "the request does not list .*"},
	} {
		c.Check(postUpload(d, t.form), ErrorMatches, "cannot write files: "+t.message)
		c.Check(d.read("dir/f"), Equals, "old")
		c.Check(must(os.ReadDir(d.path("dir")))(c), HasLen, 1)
	}
}

func (s *filesSuite) TestPushOntoAMountPoint(c *C) {
	needRoot(c)
	const bind = "mount --bind $WORK/backing $WORK/etc/hosts\n"
	const readOnly = "mount --bind $WORK/etc $WORK/etc; mount -o remount,bind,ro $WORK/etc\n"
	for _, script := range []string{bind, readOnly + bind, readOnly + bind + "export TMPDIR=$WORK/etc"} {
		d := s.newDaemon(c, "").inNamespaces("--mount", script)
		target := d.write("etc/hosts", "")
		backing := d.write("backing", "the old text")
		c.Assert(os.Chmod(backing, 0o600), IsNil)
		mode := func() os.FileMode { return must(os.Stat(backing))(c).Mode() }
		d.start()

		cut := uploadPart(`name="request"`, `{"action":"write","files":[{"path":"`+target+`"}]}`) +
			uploadPart(`name="files"; filename="`+target+`"`, "half")
		c.Check(postUpload(d, cut), ErrorMatches, ".*unexpected EOF")
		c.Check(d.read("backing"), Equals, "the old text")

		c.Check(d.Push(d.ctx, client.WriteFile{Path: target}, strings.NewReader("new")), IsNil, Commentf("%s", script))
		c.Check(d.read("backing"), Equals, "new")
		c.Check(mode(), Equals, os.FileMode(0o600))
		c.Check(d.Push(d.ctx, client.WriteFile{Path: target, Permissions: "640"}, strings.NewReader("")), IsNil)
		c.Check(d.read("backing"), Equals, "")
		c.Check(mode(), Equals, os.FileMode(0o640))
		c.Check(must(os.ReadDir(d.path("etc")))(c), HasLen, 1)
	}
}

func (s *filesSuite) TestPushOntoAFullMountPointChangesNothing(c *C) {
	needRoot(c)
	d := s.newDaemon(c, "").inNamespaces("--mount", `mkdir $WORK/small; mount -t tmpfs -o size=64k none $WORK/small
		echo old >$WORK/small/f; mount --bind $WORK/small/f $WORK/hosts`)
	target := d.write("hosts", "")
	d.start()
	c.Check(d.Push(d.ctx, client.WriteFile{Path: target}, bytes.NewReader(make([]byte, 1<<20))), ErrorMatches,
		".*no space left.*")
	c.Check(d.cli("exec", "cat", target), Equals, "old\n")
}

func (s *filesSuite) TestCopyOnceIgnoresLostAndFound(c *C) {
	for other, copied := range map[string]bool{"lost+found/#12": true, "used": false} {
		d := s.newDaemon(c, napper)
		d.moveFile("pebble", "seed")
		d.write("seed/lost+found/#1", "")
		d.write("pebble/lost+found/#11", "kept")
		d.write("pebble/"+other, "")
		d.env = append(d.env, "PEBBLE_COPY_ONCE="+d.path("seed"))
		c.Check(strings.Contains(must(d.start().Plan(d.ctx))(c), "nap"), Equals, copied, Commentf("beside %s", other))
		c.Check(d.read("pebble/lost+found/#11"), Equals, "kept")
	}
}

func (s *filesSuite) TestShutdownDuringAnUploadLeavesNothing(c *C) {
	d := s.run(c, "")
	path := d.write("dir/f", "old")
	content, upload := io.Pipe()
	pushed := make(chan error, 1)
	go func() { pushed <- d.Push(d.ctx, client.WriteFile{Path: path}, content) }()
	// This is more than the buffers on the way can hold, so the daemon has begun the file when Write returns.
	must(upload.Write(make([]byte, 4<<20)))(c)
	c.Check(d.stop(), Equals, 0)
	upload.Close()
	c.Check(<-pushed, NotNil)
	c.Check(d.read("dir/f"), Equals, "old")
	c.Check(must(os.ReadDir(d.path("dir")))(c), HasLen, 1)
}
