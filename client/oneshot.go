package client

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net/http"
)

// exchange returns the response to one request. Config.OneShot spares it the
// transport's three goroutines, and the threads that they wake: a tenth of the
// time of "pebble health". An upload needs them, to notice an early refusal.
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
	writeErr := req.Write(conn) // a daemon that refuses a body may have replied all the same
	resp, err := http.ReadResponse(bufio.NewReader(conn), req)
	if err != nil {
		_ = hangUp()
		return nil, cmp.Or(writeErr, err)
	}
	resp.Body = connBody{resp.Body, hangUp}
	return resp, nil
}

// connBody is a body that has a connection to itself.
type connBody struct {
	io.Reader
	hangUp func() error
}

func (b connBody) Close() error { return b.hangUp() }
