package cli

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"
)

func Test(t *testing.T) {
	Suite(&cliSuite{t: t})
	TestingT(t)
}

// cliSuite runs command lines against a mock daemon on a real socket.
type cliSuite struct {
	t      *testing.T
	dir    string
	mux    *http.ServeMux
	server *httptest.Server

	mu       sync.Mutex
	requests []string
}

func (s *cliSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	s.mux = http.NewServeMux()
	s.requests = nil
	for _, variable := range environment {
		s.t.Setenv(variable.name, "")
	}
	s.t.Setenv("PEBBLE", s.dir)
	s.t.Setenv("XDG_CONFIG_HOME", s.dir)
	s.t.Setenv("TMPDIR", s.dir)
	s.t.Setenv("TERM", "xterm")
	s.t.Setenv("COLUMNS", "")

	listener, err := net.Listen("unix", filepath.Join(s.dir, ".pebble.socket"))
	c.Assert(err, IsNil)
	s.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(s.record)}}
	s.server.Start()
}

func (s *cliSuite) TearDownTest(*C) { s.server.Close() }

func (s *cliSuite) record(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	s.requests = append(s.requests, strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.URL.RequestURI(), body)))
	s.mu.Unlock()
	s.mux.ServeHTTP(w, r)
}

// sent returns the requests that the mock daemon has received since the last call.
func (s *cliSuite) sent() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

// reply makes the mock daemon answer the requests that match pattern with a fixed status and body.
func (s *cliSuite) reply(pattern string, status int, body string) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

// result makes the mock daemon answer the requests that match pattern with a successful result.
func (s *cliSuite) result(pattern, json string) {
	s.reply(pattern, http.StatusOK, `{"type":"sync","result":`+json+`}`)
}

func (s *cliSuite) write(c *C, name, text string) string {
	path := filepath.Join(s.dir, name)
	c.Assert(os.MkdirAll(filepath.Dir(path), 0o755), IsNil)
	c.Assert(os.WriteFile(path, []byte(text), 0o644), IsNil)
	return path
}

func read(c *C, path string) string {
	data, err := os.ReadFile(path)
	c.Assert(err, IsNil)
	return string(data)
}

// outcome is the exit code and the output of one command line.
type outcome struct {
	code           int
	stdout, stderr string
}

// sharedBuffer is a buffer that is safe for concurrent use. An exec that has been left running may still
// write to it while the test reads it.
type sharedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// pebble runs a command line with its output piped.
func pebble(args ...string) outcome {
	var stdout, stderr sharedBuffer
	code := Main(args, strings.NewReader(""), &stdout, &stderr)
	return outcome{code, stdout.String(), stderr.String()}
}

// prints is the outcome of a success that prints text. A leading newline is dropped, so that a test can
// begin a table on a line of its own.
func prints(text string) outcome { return outcome{stdout: strings.TrimPrefix(text, "\n")} }

// fails is the outcome of a command that fails with the message.
func fails(message string) outcome { return outcome{code: 1, stderr: "error: " + message + "\n"} }

// onTerminal returns what a command line shows on a terminal.
func onTerminal(c *C, args ...string) string {
	master, terminal, err := pty.Open()
	c.Assert(err, IsNil)
	defer master.Close()
	go func() {
		defer terminal.Close()
		Main(args, strings.NewReader(""), terminal, terminal)
	}()
	// Reading a terminal ends with the error EIO once its other end is closed.
	shown, _ := io.ReadAll(master)
	return strings.ReplaceAll(string(shown), "\r\n", "\n")
}

func (s *cliSuite) TestErrorsAreNeitherWrappedNorForged(c *C) {
	long := strings.Repeat("exited quickly with code 0 ", 9)
	s.reply("/v1/plan", 400, `{"type":"error","result":{"message":"`+long+`\n- b\u001b[2J"}}`)
	c.Check(pebble("plan"), Equals, fails(long+"\n- b\\x1b[2J"))
}

func (s *cliSuite) TestOutputThatIsLostIsAnError(c *C) {
	s.result("/v1/plan", `"{}\n"`)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	c.Assert(err, IsNil)
	defer full.Close()
	var stderr bytes.Buffer
	c.Check(Main([]string{"plan"}, nil, full, &stderr), Equals, 1)
	c.Check(stderr.String(), Matches, "error: .*no space left on device\n")
}

func (s *cliSuite) TestNewCommandsChangeNothingOnUpstream(c *C) {
	s.reply("/", 404, `{"type":"error","result":{"message":"invalid API endpoint requested"}}`)
	s.reply("GET /v1/layers", 405, `{"type":"error","result":{"message":"method \"GET\" not allowed"}}`)
	s.reply("POST /v1/layers", 400, `{"type":"error","result":{"message":"invalid action"}}`)
	for _, args := range [][]string{
		{"status"}, {"status", "--wait", "1h"}, {"status", "--watch"}, {"history"}, {"ports"}, {"layers"},
		{"open-pairing"}, {"remove-layer", "l"}, {"replan", "--reread"}, {"replan", "--dry-run"},
		{"add", "--dry-run", "l", s.write(c, "l.yaml", "{}")},
		{"debug", "stacks"}, {"debug", "profile", "heap"},
	} {
		got := pebble(args...)
		c.Check(got.code, Equals, 1)
		c.Check(got.stderr, Matches, "error: this daemon does not support .*\n", Commentf("%q", args))
		c.Check(strings.Join(s.sent(), " "), Not(Matches), `.*(/v1/services|"action":"add").*`)
	}
}

func (s *cliSuite) TestVersion(c *C) {
	s.result("/v1/system-info", `{"version":"v9"}`)
	own := strings.TrimSpace(pebble("--version").stdout)
	c.Check(own, Matches, `v1\.32\.1\+.+`)
	c.Check(pebble("services", "--version"), Equals, prints(own+"\n"))
	c.Check(s.sent(), HasLen, 0)
	c.Check(pebble("version"), Equals, prints("client  "+own+"\nserver  v9\n"))
	c.Check(pebble("version", "--format=json"), Equals, prints(`{"client":"`+own+`","server":"v9"}`+"\n"))
}
