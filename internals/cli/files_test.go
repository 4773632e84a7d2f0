package cli

import (
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"

	. "gopkg.in/check.v1"
)

func (s *cliSuite) TestLs(c *C) {
	s.result("/v1/files", `[
		{"path":"/d/a","name":"a\nb","type":"file","size":0,"permissions":"640",
		 "last-modified":"2001-09-09T01:46:40Z","user":"root","group":"adm"},
		{"path":"/d/l","name":"l","type":"symlink","permissions":"777",
		 "last-modified":"2001-09-09T01:46:40Z","user-id":7,"user":"","group-id":8,"group":""}]`)
	c.Check(pebble("ls", "/d"), Equals, prints("a\\nb\nl\n"))
	c.Check(pebble("ls", "-l", "--abs-time", "/d"), Equals, prints(`
-rw-r-----  root  adm      0B  2001-09-09T01:46:40Z  a\nb
Lrwxrwxrwx  -     -         -  2001-09-09T01:46:40Z  l
`))
	c.Check(pebble("ls", "/d", "--format=json").stdout, Matches, `.*"size":0,.*"user-id":7,"group-id":8}]}\n`)
}

func (s *cliSuite) TestPushKeepsTheLocalMode(c *C) {
	s.result("/v1/files", `[{}]`)
	local := s.write(c, "local", "text")
	c.Assert(os.Chmod(local, 0o750), IsNil)
	c.Check(pebble("push", local, "/remote"), Equals, outcome{})
	c.Check(s.sent()[0], Matches, `(?s).*"permissions":"750".*\r\n\r\ntext\r\n--.*`)
	c.Check(pebble("push", s.dir, "/remote").stderr, Matches, "error: cannot push .*: it is a directory\n")
}

// servePulls makes the mock daemon serve the content "new" for any path. For the path "/cut", the reply
// breaks off early.
func (s *cliSuite) servePulls() {
	s.mux.HandleFunc("/v1/files", func(w http.ResponseWriter, r *http.Request) {
		form := multipart.NewWriter(w)
		w.Header().Set("Content-Type", form.FormDataContentType())
		part, _ := form.CreateFormFile("files", r.FormValue("path"))
		_, _ = io.WriteString(part, "new")
		if r.FormValue("path") != "/cut" {
			_ = form.WriteField("response", `{"type":"sync","result":[{}]}`)
			_ = form.Close()
		}
	})
}

func (s *cliSuite) TestAFailedPullLeavesEverythingAsItWas(c *C) {
	s.servePulls()
	old := s.write(c, "d/old", "old content")
	c.Check(pebble("pull", "/cut", old).code, Equals, 1)
	c.Check(pebble("pull", "/cut", filepath.Join(s.dir, "d/absent")).code, Equals, 1)
	c.Check(read(c, old), Equals, "old content")
	entries, err := os.ReadDir(filepath.Dir(old))
	c.Assert(err, IsNil)
	c.Check(entries, HasLen, 1)
}

func (s *cliSuite) TestPullKeepsModesAndLinks(c *C) {
	s.servePulls()
	target := s.write(c, "target", "old content")
	symlink := filepath.Join(s.dir, "symlink")
	c.Assert(os.Chmod(target, 0o700), IsNil)
	c.Assert(os.Symlink("target", symlink), IsNil)
	c.Check(pebble("pull", "/a", symlink), Equals, outcome{})
	c.Check(read(c, target), Equals, "new")
	info, err := os.Stat(target)
	c.Assert(err, IsNil)
	c.Check(info.Mode(), Equals, os.FileMode(0o700))

	shared := s.write(c, "shared", "old content")
	link := filepath.Join(s.dir, "link")
	c.Assert(os.Link(shared, link), IsNil)
	c.Check(pebble("pull", "/a", link), Equals, outcome{})
	c.Check(read(c, shared), Equals, "new")
}
