package client

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net/http"
)

// exchange sends one request and returns its response.
//
// With Config.OneShot it writes to a connection of its own instead of using http.Transport. That saves the transport's
// three goroutines and the threads that they wake, which take a tenth of the time of "pebble health". An upload always
// uses the transport, whose goroutines notice a refusal that arrives while the body is still being sent.
func (c *Client) exchange(req *http.Request) (*http.Response, error) {
	isUpload := req.Body != nil && req.ContentLength <= 0
	if !c.config.OneShot || c.config.BaseURL != "" || isUpload {
		return c.transport.RoundTrip(req)
	}
	conn, err := c.transport.DialContext(req.Context(), "unix", "")
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(req.Context(), func() { conn.Close() })
	hangUp := func() error {
		stop()
		return conn.Close()
	}
	// The reply is read even if the write fails, because a daemon that refuses a body replies before it
	// has read it all.
	writeErr := req.Write(conn)
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		_ = hangUp()
		return nil, cmp.Or(writeErr, err)
	}
	resp.Body = connBody{resp.Body, hangUp}
	return resp, nil
}

// connBody is the body of a response that has a connection of its own. Closing the body closes that connection.
type connBody struct {
	io.Reader
	hangUp func() error
}

func (b connBody) Close() error { return b.hangUp() }
