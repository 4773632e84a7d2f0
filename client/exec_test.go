package client_test

import (
	"bytes"
	"context"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// mockExec plays a command that copies stdin to stdout, writes "oops" to stderr
// and exits 7. The channel gets each message that arrives on the control socket. It then gets
// "closed" if that socket ended with a close frame, or "dropped" if it did not.
func (s *clientSuite) mockExec() <-chan string {
	control := make(chan string, 4)
	s.mux.Handle("POST /v1/exec", reply(202, `{"type":"async","change":"1","result":{"task-id":"2"}}`))
	s.mux.Handle("/v1/changes/1/wait", result(`{"id":"1","status":"Done","tasks":[{"data":{"exit-code":7}}]}`))
	s.mux.Handle("/v1/tasks/2/websocket/{name}", mockSockets(control))
	return control
}

// mockSockets serves the websockets of the command that mockExec describes.
func mockSockets(control chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		socket, err := new(websocket.Upgrader).Upgrade(w, r, nil)
		if err != nil {
			return
		}
		defer socket.Close()
		name := client.ExecSocket(r.PathValue("name"))
		if name == client.SocketStderr {
			_ = socket.WriteMessage(websocket.BinaryMessage, []byte("oops"))
			_ = socket.WriteJSON(client.ExecMessage{Command: client.ExecCommandEnd})
		}
		for {
			kind, data, err := socket.ReadMessage()
			switch {
			case name == client.SocketControl && websocket.IsCloseError(err, websocket.CloseNormalClosure):
				control <- "closed"
			case name == client.SocketControl && err != nil:
				control <- "dropped"
			case name == client.SocketControl:
				control <- strings.TrimSpace(string(data))
			case err == nil:
				err = socket.WriteMessage(kind, data)
			}
			if err != nil {
				return
			}
		}
	}
}

func (s *clientSuite) exec(c *C, streams client.Streams) *client.Process {
	process, err := s.client.Exec(s.ctx, client.ExecRequest{Command: []string{"cat"}}, streams)
	c.Assert(err, IsNil)
	return process
}

// blockingReader is an input that does not end while its context lasts.
type blockingReader struct{ context.Context }

func (r blockingReader) Read([]byte) (int, error) {
	<-r.Done()
	return 0, r.Err()
}

func (s *clientSuite) TestExecStreams(c *C) {
	s.mockExec()
	var stdout, stderr bytes.Buffer
	streams := client.Streams{Stdin: strings.NewReader(content), Stdout: &stdout, Stderr: &stderr}
	code, err := s.exec(c, streams).Wait(s.ctx)
	c.Assert(err, IsNil)
	c.Check(code, Equals, 7)
	c.Check(stdout.String() == content, Equals, true, Commentf("got %d bytes of %d", stdout.Len(), len(content)))
	c.Check(stderr.String(), Equals, "oops")
}

func (s *clientSuite) TestExecControl(c *C) {
	control := s.mockExec()
	process := s.exec(c, client.Streams{Stdin: blockingReader{s.ctx}})
	c.Assert(process.Signal("SIGINT"), IsNil)
	c.Assert(process.Resize(80, 24), IsNil)
	c.Assert(process.Detach(), IsNil)
	c.Check(<-control, Equals, `{"command":"signal","signal":{"name":"SIGINT"}}`)
	c.Check(<-control, Equals, `{"command":"resize","resize":{"width":80,"height":24}}`)
	c.Check(<-control, Equals, "closed")
}

func (s *clientSuite) TestCancellingAnExecKillsIt(c *C) {
	control := s.mockExec()
	process := s.exec(c, client.Streams{Stdin: blockingReader{s.ctx}})
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	c.Check(errorOf(process.Wait(ctx)), Equals, context.Canceled)
	c.Check(<-control, Equals, "dropped")
}

func (s *clientSuite) TestUnwritableOutputKillsAnExec(c *C) {
	control := s.mockExec()
	process := s.exec(c, client.Streams{Stdin: strings.NewReader(content), Stdout: failingWriter{}})
	c.Check(errorOf(process.Wait(s.ctx)), ErrorMatches, "cannot write the command's output: local trouble")
	c.Check(<-control, Equals, "dropped")
}

func (s *clientSuite) TestARefusedWebsocketSaysWhy(c *C) {
	s.mockExec()
	s.mux.Handle("/v1/tasks/2/websocket/stdio", refuse(500, "change has failed"))
	c.Check(errorOf(s.client.Exec(s.ctx, client.ExecRequest{}, client.Streams{})), ErrorMatches, "change has failed")
}
