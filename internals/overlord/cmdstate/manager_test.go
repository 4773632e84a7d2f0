package cmdstate_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/cmdstate"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Test(t *testing.T) { TestingT(t) }

// patience bounds every wait. It runs out only when a test fails.
const patience = 20 * time.Second

type execSuite struct {
	reaper *process.Reaper
	state  *state.State
	m      *cmdstate.Manager
	server *httptest.Server
	conns  []*websocket.Conn
	log    *logger.Logger
}

var _ = Suite(&execSuite{})

func (s *execSuite) SetUpTest(c *C) {
	var err error
	s.reaper, err = process.NewReaper()
	c.Assert(err, IsNil)
	s.log = logger.New(io.Discard, false)
	s.state = state.New(store.Open(""), nil)
	s.m = cmdstate.New(s.reaper, s.state, s.log)
	s.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		task, name := path.Split(r.URL.Path)
		err := s.m.Connect(strings.Trim(task, "/"), client.ExecSocket(name), func() (*websocket.Conn, error) {
			return new(websocket.Upgrader).Upgrade(w, r, nil)
		})
		c.Check(err, IsNil)
	}))
}

func (s *execSuite) TearDownTest(*C) {
	s.m.Stop()
	s.hangUp()
	s.server.Close()
	s.reaper.Close()
	s.log.Close()
}

func (s *execSuite) hangUp() {
	for _, conn := range s.conns {
		conn.Close()
	}
	s.conns = nil
}

// run is a command as its client sees it.
type run struct {
	client.ExecResult
	change                 *state.Change
	control, stdio, stderr *websocket.Conn
}

func (s *execSuite) begin(c *C, req client.ExecRequest, defaults cmdstate.Defaults) *run {
	id, result, err := s.m.Exec(req, defaults)
	c.Assert(err, IsNil)
	return &run{ExecResult: result, change: s.state.Change(id)}
}

func (s *execSuite) dial(c *C, r *run, name string) *websocket.Conn {
	url := "ws://" + s.server.Listener.Addr().String() + "/" + r.TaskID + "/" + name
	conn, resp, err := new(websocket.Dialer).Dial(url, nil)
	c.Assert(err, IsNil)
	resp.Body.Close()
	c.Assert(conn.SetReadDeadline(time.Now().Add(patience)), IsNil)
	s.conns = append(s.conns, conn)
	return conn
}

// shell starts a script and connects its websockets. If script is empty, it starts req's own
// command.
func (s *execSuite) shell(c *C, script string, req client.ExecRequest) *run {
	if script != "" {
		req.Command = []string{"sh", "-c", script}
	}
	r := s.begin(c, req, cmdstate.Defaults{WorkingDir: "/"})
	r.control, r.stdio = s.dial(c, r, "control"), s.dial(c, r, "stdio")
	if req.SplitStderr {
		r.stderr = s.dial(c, r, "stderr")
	}
	return r
}

// wait returns the exit code, and the change's error.
func (r *run) wait(c *C) (int, string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	change, err := r.change.Wait(ctx)
	c.Assert(err, IsNil)
	return *change.Tasks[0].Data.ExitCode, change.Err
}

func (r *run) exitCode(c *C) int {
	code, failure := r.wait(c)
	c.Check(failure, Equals, "")
	return code
}

// readUntil reads output until it contains marker. If marker is empty, it reads to the end of the
// stream.
func readUntil(c *C, conn *websocket.Conn, marker string) string {
	var output []byte
	for marker == "" || !bytes.Contains(output, []byte(marker)) {
		kind, data, err := conn.ReadMessage()
		c.Assert(err, IsNil)
		if kind == websocket.TextMessage {
			c.Assert(string(data), Equals, `{"command":"end"}`)
			c.Assert(marker, Equals, "", Commentf("output: %q", output))
			break
		}
		output = append(output, data...)
	}
	return string(output)
}

func readAll(c *C, conn *websocket.Conn) string { return readUntil(c, conn, "") }

func readPid(c *C, conn *websocket.Conn) int {
	pid, err := strconv.Atoi(strings.TrimSpace(readUntil(c, conn, "\n")))
	c.Assert(err, IsNil)
	c.Assert(pid, testutil.Above, 1)
	return pid
}

func say(c *C, conn *websocket.Conn, text string) {
	c.Check(conn.WriteMessage(websocket.TextMessage, []byte(text)), IsNil)
}

// feed sends input, and then the end marker.
func feed(c *C, conn *websocket.Conn, input string) {
	c.Check(conn.WriteMessage(websocket.BinaryMessage, []byte(input)), IsNil)
	say(c, conn, `{"command":"end"}`)
}

func alive(pid int) bool { return unix.Kill(pid, 0) == nil }

func eventually(c *C, what string, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		c.Assert(time.Now().Before(deadline), Equals, true, Commentf("waiting until %s", what))
	}
}

func (s *execSuite) TestOutputAndExitCode(c *C) {
	const script = "echo 1; echo 2 >&2; echo 3; exit 42"
	r := s.shell(c, script, client.ExecRequest{SplitStderr: true})
	// Wait for the exit before reading any output, as the ops library does.
	c.Check(r.exitCode(c), Equals, 42)
	c.Check(readAll(c, r.stdio), Equals, "1\n3\n")
	c.Check(readAll(c, r.stderr), Equals, "2\n")
	c.Check(r.change.Info().Summary, Equals, `Execute command "sh"`)

	c.Check(readAll(c, s.shell(c, script, client.ExecRequest{}).stdio), Equals, "1\n2\n3\n")
}

func (s *execSuite) TestLargeInputComesBackWhole(c *C) {
	r := s.shell(c, "cat", client.ExecRequest{})
	input := strings.Repeat("0123456789\n", 400000)
	go feed(c, r.stdio, input)
	c.Check(readAll(c, r.stdio), testutil.SameText, input)
	c.Check(r.exitCode(c), Equals, 0)
}

func (s *execSuite) TestUnreadInputBlocksNobody(c *C) {
	r := s.shell(c, "exec <&-; echo closed; exec sleep 60", client.ExecRequest{})
	readUntil(c, r.stdio, "closed")
	feed(c, r.stdio, strings.Repeat("x", 16<<20))
	say(c, r.control, `{"command":"signal","signal":{"name":"SIGTERM"}}`)
	c.Check(r.exitCode(c), Equals, 143)
}

func (s *execSuite) TestBackgroundChildNeitherDelaysNorDies(c *C) {
	testutil.SkipIfShort(c)
	for _, terminal := range []bool{false, true} {
		const script = "sleep 60 & echo $!; read go; head -c 300000 /dev/zero"
		r := s.shell(c, script, client.ExecRequest{Terminal: terminal})
		child := readPid(c, r.stdio)
		feed(c, r.stdio, "\n")
		c.Check(len(readAll(c, r.stdio)), Equals, 300000)
		c.Check(r.exitCode(c), Equals, 0)
		s.hangUp()
		c.Check(unix.Kill(child, unix.SIGKILL), IsNil)
	}
}

func (s *execSuite) TestOutputThatPassesThroughAChildIsKept(c *C) {
	r := s.shell(c, `leader=$$; (while kill -0 $leader 2>/dev/null; do :; done; echo last) &`, client.ExecRequest{})
	c.Check(readAll(c, r.stdio), Equals, "last\n")
}

func (s *execSuite) TestBackgroundChildMayGoOnWriting(c *C) {
	testutil.SkipIfShort(c)
	dir := c.MkDir()
	const script = "(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch done) &"
	r := s.shell(c, script, client.ExecRequest{WorkingDir: dir})
	readAll(c, r.stdio)
	c.Check(r.exitCode(c), Equals, 0)
	c.Assert(os.WriteFile(dir+"/go", nil, 0o644), IsNil)
	eventually(c, "the child has written it all", func() bool { return unix.Access(dir+"/done", 0) == nil })
}

func (s *execSuite) TestTalkativeBackgroundChildCannotGoOnForEver(c *C) {
	testutil.SkipIfShort(c)
	r := s.shell(c, "yes & read go", client.ExecRequest{})
	readUntil(c, r.stdio, "y")
	feed(c, r.stdio, "\n")
	readAll(c, r.stdio)
	c.Check(r.exitCode(c), Equals, 0)
}

func (s *execSuite) TestTimeoutEndsTheGroup(c *C) {
	r := s.shell(c, "sleep 60 & echo $!; wait", client.ExecRequest{Timeout: client.Duration(500 * time.Millisecond)})
	child := readPid(c, r.stdio)
	code, failure := r.wait(c)
	c.Check(code, Equals, -1)
	c.Check(failure, Matches, `(?s).*\(timed out after 500ms: context deadline exceeded\)`)
	c.Check(readAll(c, r.stdio), Equals, "")
	eventually(c, "the child has gone", func() bool { return !alive(child) })
}

func (s *execSuite) TestTimeoutDoesNotWaitForAClientThatDoesNotRead(c *C) {
	testutil.SkipIfShort(c)
	_, failure := s.shell(c, "yes", client.ExecRequest{Timeout: client.Duration(200 * time.Millisecond)}).wait(c)
	c.Check(failure, Matches, "(?s).*timed out.*")
}

func (s *execSuite) TestCutShortKillsTheGroup(c *C) {
	for _, cut := range []func(*run){
		func(r *run) { r.control.Close() },
		func(r *run) { c.Check(r.change.Abort(), IsNil) },
		func(*run) { s.m.Stop() },
	} {
		r := s.shell(c, "sleep 60 & echo $!; wait", client.ExecRequest{})
		child := readPid(c, r.stdio)
		cut(r)
		c.Check(r.exitCode(c), Equals, 137)
		eventually(c, "the child has gone", func() bool { return !alive(child) })
	}
	_, _, err := s.m.Exec(client.ExecRequest{Command: []string{"true"}, WorkingDir: "/"}, cmdstate.Defaults{})
	c.Check(err, testutil.ErrorIs, cmdstate.ErrStopped)
}

// Each of these scripts would exit as soon as it noticed that its stream had broken, and its
// background child would then be spared. So the daemon must first wait to see whether the control
// socket breaks too.
func (s *execSuite) TestALostClientsStreamMayBreakFirst(c *C) {
	for _, then := range []string{"read line", "head -c 20000000 /dev/zero"} {
		r := s.shell(c, "sleep 60 & echo $! >&2; "+then, client.ExecRequest{SplitStderr: true})
		child := readPid(c, r.stderr)
		r.stdio.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
		_, err := r.change.Wait(ctx)
		cancel()
		c.Check(err, NotNil, Commentf("the command ended with its stream"))
		r.control.Close()
		c.Check(r.exitCode(c), Equals, 137, Commentf("%s", then))
		eventually(c, "the child has gone", func() bool { return !alive(child) })
	}
}

func (s *execSuite) TestALostClientWithNoControlSocket(c *C) {
	req := client.ExecRequest{Command: []string{"sh", "-c", "sleep 60 & echo $!; read line"}}
	r := s.begin(c, req, cmdstate.Defaults{WorkingDir: "/"})
	stdio := s.dial(c, r, "stdio")
	child := readPid(c, stdio)
	stdio.Close()
	c.Check(r.exitCode(c), Equals, 137)
	eventually(c, "the child has gone", func() bool { return !alive(child) })
}

func (s *execSuite) TestABrokenStreamAloneOnlyEndsTheInput(c *C) {
	testutil.SkipIfShort(c)
	r := s.shell(c, "cat; exit 3", client.ExecRequest{})
	r.stdio.Close()
	c.Check(r.exitCode(c), Equals, 3)
}

func (s *execSuite) TestACleanCloseLeavesTheCommandRunning(c *C) {
	r := s.shell(c, "cat; head -c 20000000 /dev/zero", client.ExecRequest{})
	closeFrame := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	c.Assert(r.control.WriteMessage(websocket.CloseMessage, closeFrame), IsNil)
	_, _, err := r.control.ReadMessage()
	c.Check(websocket.IsCloseError(err, websocket.CloseNormalClosure), Equals, true, Commentf("%v", err))
	s.hangUp()
	c.Check(r.exitCode(c), Equals, 0)
}

func (s *execSuite) TestBadMessagesAreSkipped(c *C) {
	r := s.shell(c, "", client.ExecRequest{Command: []string{"sleep", "60"}})
	for _, message := range []string{"{", `{"command":"signal"}`, `{"command":"signal","signal":{"name":"SIGBOGUS"}}`,
		`{"command":"resize","resize":{"width":1,"height":1}}`, `"` + strings.Repeat("x", 1<<20),
		`{"command":"signal","signal":{"name":"SIGUSR1"}}`} {
		say(c, r.control, message)
	}
	c.Check(r.exitCode(c), Equals, 128+int(unix.SIGUSR1))
}

func (s *execSuite) TestTerminal(c *C) {
	const script = "test -t 1 && test ! -t 0 && stty size <&1 && cat"
	r := s.shell(c, script, client.ExecRequest{Terminal: true, Width: 91, Height: 27})
	feed(c, r.stdio, "piped\n")
	c.Check(readAll(c, r.stdio), Equals, "27 91\r\npiped\r\n")
}

func (s *execSuite) TestInteractiveResizeAndInterrupt(c *C) {
	const script = "trap 'stty size' WINCH; echo ready; while :; do read line; done"
	r := s.shell(c, script, client.ExecRequest{Terminal: true, Interactive: true})
	readUntil(c, r.stdio, "ready")
	say(c, r.control, `{"command":"resize","resize":{"width":132,"height":43}}`)
	eventually(c, "the shell sees the size", func() bool {
		c.Assert(r.stdio.WriteMessage(websocket.BinaryMessage, []byte("\n")), IsNil)
		return strings.Contains(readUntil(c, r.stdio, "\n"), "43 132")
	})
	// Type Ctrl-C.
	c.Assert(r.stdio.WriteMessage(websocket.BinaryMessage, []byte{3}), IsNil)
	c.Check(r.exitCode(c), Equals, 128+int(unix.SIGINT))
}

func (s *execSuite) TestInteractiveInputEndsEvenMidLine(c *C) {
	for _, input := range []string{"", "line\n", "no newline"} {
		r := s.shell(c, "wc -c", client.ExecRequest{Terminal: true, Interactive: true})
		feed(c, r.stdio, input)
		c.Check(readAll(c, r.stdio), Matches, fmt.Sprintf("(?s).*%d\r\n", len(input)))
	}
}

func (s *execSuite) TestAnotherUser(c *C) {
	if os.Getuid() != 0 {
		c.Skip("changing user needs root")
	}
	owner := client.Owner{UserID: new(54321), GroupID: new(7)}
	r := s.shell(c, `echo "$(id -u) $(id -G) [$HOME$USER]" >/dev/stdout`, client.ExecRequest{Owner: owner})
	c.Check(readAll(c, r.stdio), Equals, "54321 7 []\n")
}

func (s *execSuite) TestRequestOverridesDefaults(c *C) {
	dir := c.MkDir()
	c.Assert(os.WriteFile(dir+"/tool", nil, 0o755), IsNil)
	defaults := cmdstate.Defaults{
		Env:     map[string]string{"A": "service", "B": "service", "HOME": dir},
		Account: account.Spec{User: "no-such-user"},
	}
	r := s.begin(c, client.ExecRequest{
		Command:     []string{"./tool"},
		Environment: map[string]string{"B": "request", "LANG": ""},
		Owner:       client.Owner{UserID: new(os.Getuid()), GroupID: new(os.Getgid())},
	}, defaults)
	env := r.Environment
	got := []string{env["A"], env["B"], env["LANG"], env["PATH"]}
	c.Check(got, DeepEquals, []string{"service", "request", "", os.Getenv("PATH")})
	c.Check(r.WorkingDir, Equals, dir)
}

func (s *execSuite) TestRefusedRequestLeavesNoChange(c *C) {
	argv := []string{"true"}
	for message, req := range map[string]client.ExecRequest{
		"cannot run an empty command":                 {},
		`cannot find executable "no-such-program"`:    {Command: []string{"no-such-program"}, WorkingDir: "/"},
		`cannot find executable "/no/such"`:           {Command: []string{"/no/such"}, WorkingDir: "/"},
		`.*working directory "/no" does not exist`:    {Command: argv, WorkingDir: "/no"},
		`.*home directory "/no" does not exist`:       {Command: argv, Environment: map[string]string{"HOME": "/no"}},
		`.*environment variable "A=B" is invalid`:     {Command: argv, Environment: map[string]string{"A=B": ""}},
		`.*unknown user "no-such-user"`:               {Command: argv, Owner: client.Owner{User: "no-such-user"}},
		".*an interactive command needs a terminal":   {Command: argv, Interactive: true},
		`cannot run "true": timeout -1ns is negative`: {Command: argv, Timeout: -1},
	} {
		_, _, err := s.m.Exec(req, cmdstate.Defaults{})
		c.Check(err, ErrorMatches, message)
	}
	c.Check(s.state.Changes(client.ChangesAll, ""), HasLen, 0)
}

func (s *execSuite) TestFailedSpawnStillEndsTheStreams(c *C) {
	program := c.MkDir() + "/garbage"
	c.Assert(os.WriteFile(program, []byte("garbage"), 0o755), IsNil)
	r := s.shell(c, "", client.ExecRequest{Command: []string{program}, SplitStderr: true})
	c.Check(readAll(c, r.stdio)+readAll(c, r.stderr), Equals, "")
	code, failure := r.wait(c)
	c.Check(code, Equals, -1)
	c.Check(failure, Matches, "(?s).*fork/exec .*: exec format error.*")
}

func (s *execSuite) TestConnect(c *C) {
	refuse := func() (*websocket.Conn, error) { return nil, errors.New("not a websocket") }
	req := client.ExecRequest{Command: []string{"true"}, WorkingDir: "/", SplitStderr: true}
	r := s.begin(c, req, cmdstate.Defaults{})
	c.Check(s.m.Connect("999", "stdio", refuse), testutil.ErrorIs, cmdstate.ErrNotFound)
	c.Check(s.m.Connect(r.TaskID, "bogus", refuse), testutil.ErrorIs, cmdstate.ErrNotFound)
	other := s.state.Begin(state.ChangeSpec{Kind: client.KindStart}).AddTask(client.KindStart, "")
	c.Check(s.m.Connect(other.ID(), "stdio", refuse), testutil.ErrorIs, cmdstate.ErrNotExec)

	c.Check(s.m.Connect(r.TaskID, "stdio", refuse), ErrorMatches, ".*: not a websocket")
	s.dial(c, r, "stdio")
	c.Check(s.m.Connect(r.TaskID, "stdio", refuse), ErrorMatches, ".*: it is already connected")

	c.Assert(r.change.Abort(), IsNil)
	code, _ := r.wait(c)
	c.Check(code, Equals, -1, Commentf("it must not run before stderr is connected"))
	c.Check(s.m.Connect(r.TaskID, "stderr", refuse), ErrorMatches, "(?s).*it was aborted.*")
}

func (s *execSuite) TestNoDescriptorIsLeft(c *C) {
	open := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		c.Assert(err, IsNil)
		return len(entries)
	}
	before := open()
	for i := range 40 {
		// The bits of i run through every valid combination of the three options.
		req := client.ExecRequest{SplitStderr: i&1 != 0, Terminal: i&2 != 0, Interactive: i&6 == 6}
		r := s.shell(c, "echo hello", req)
		c.Check(strings.TrimSpace(readAll(c, r.stdio)), Equals, "hello")
		c.Check(r.exitCode(c), Equals, 0)
	}
	s.hangUp()
	eventually(c, "all are closed", func() bool { return open() <= before })
}
