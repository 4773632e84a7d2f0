package cli

import (
	"net/http"
	"syscall"

	"github.com/gorilla/websocket"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// serveExec makes the mock daemon act as if it ran a command. The command writes each stream's name to that
// stream, and exits with code 7 once beforeExit has returned.
func (s *cliSuite) serveExec(beforeExit func(control *websocket.Conn)) {
	control := make(chan *websocket.Conn, 1)
	s.reply("/v1/exec", 202, `{"type":"async","change":"1","result":{"task-id":"2"}}`)
	s.mux.HandleFunc("/v1/tasks/2/websocket/{name}", func(w http.ResponseWriter, r *http.Request) {
		socket, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		if r.PathValue("name") == "control" {
			control <- socket
			return
		}
		defer socket.Close()
		_ = socket.WriteMessage(websocket.BinaryMessage, []byte(r.PathValue("name")))
		_ = socket.WriteJSON(client.ExecMessage{Command: client.ExecCommandEnd})
	})
	s.mux.HandleFunc("/v1/changes/1/wait", func(w http.ResponseWriter, _ *http.Request) {
		socket := <-control
		defer socket.Close()
		beforeExit(socket)
		_, _ = w.Write([]byte(`{"type":"sync","result":{"status":"Done","tasks":[{"data":{"exit-code":7}}]}}`))
	})
}

func (s *cliSuite) TestExecPassesOnStreamsSignalsAndExitCode(c *C) {
	s.serveExec(func(control *websocket.Conn) {
		c.Check(syscall.Kill(syscall.Getpid(), syscall.SIGUSR1), IsNil)
		_, message, _ := control.ReadMessage()
		c.Check(string(message), Equals, `{"command":"signal","signal":{"name":"SIGUSR1"}}`+"\n")
	})
	c.Check(pebble("exec", "true"), Equals, outcome{7, "stdio", "stderr"})
}

func (s *cliSuite) TestAHangUpLeavesTheCommandRunning(c *C) {
	hungUp := make(chan error, 1)
	s.serveExec(func(control *websocket.Conn) {
		c.Check(syscall.Kill(syscall.Getpid(), syscall.SIGHUP), IsNil)
		_, message, _ := control.ReadMessage()
		c.Check(string(message), Matches, `.*"SIGHUP".*\n`)
		_, _, err := control.ReadMessage()
		hungUp <- err
	})
	got := pebble("exec", "true")
	c.Check(got.code, Equals, 0)
	c.Check(got.stderr, Matches, ".*SIGHUP.*\n")
	closed := <-hungUp
	c.Check(websocket.IsCloseError(closed, websocket.CloseNormalClosure), Equals, true, Commentf("%v", closed))
}

func (s *cliSuite) TestExecOnATerminalGetsOneWithASingleStream(c *C) {
	s.serveExec(func(*websocket.Conn) {})
	c.Check(onTerminal(c, "exec", "sh"), Equals, "stdio")
	c.Check(s.sent()[0], Equals, `POST /v1/exec {"command":["sh"],"environment":{"TERM":"xterm"},"terminal":true}`)
}
