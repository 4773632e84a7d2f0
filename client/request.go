// This file builds and sends requests. reply.go decodes the replies.

package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// The pause between the tries of a GET begins at firstRetryPause, and doubles up to lastRetryPause. The short pauses at
// the beginning find a daemon that is just starting without delay.
const (
	firstRetryPause = 5 * time.Millisecond
	lastRetryPause  = 250 * time.Millisecond
)

// query holds a request's parameters.
type query url.Values

// with adds a parameter for each value that is not empty.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (q query) with(key string, values ...string) query {
	for _, value := range values {
		if value != "" {
			q[key] = append(q[key], value)
		}
	}
	return q
}

// get sends a GET, and returns the reply's result.
func get[R any](ctx context.Context, c *Client, path string, q query) (result R, err error) {
	_, err = c.roundTrip(c.newRequest(ctx, http.MethodGet, path, q, nil), &result)
	return result, err
}

// post sends body as JSON, and returns the reply's result.
func post[R any](ctx context.Context, c *Client, path string, body any) (result R, err error) {
	_, err = c.postForChange(ctx, path, body, &result)
	return result, err
}

// postNoResult is post for a request whose result holds nothing of use.
func (c *Client) postNoResult(ctx context.Context, path string, body any) error {
	_, err := post[any](ctx, c, path, body)
	return err
}

// postForChange sends body as JSON, and decodes the reply's result into result. If the request began a change, it
// returns the id of that change.
func (c *Client) postForChange(ctx context.Context, path string, body, result any) (changeID string, err error) {
	reply, err := c.postForEnvelope(ctx, path, body, result)
	return reply.Change, err
}

// postForEnvelope sends body as JSON, decodes the reply's result into result, and returns the reply's envelope.
func (c *Client) postForEnvelope(ctx context.Context, path string, body, result any) (Envelope[any], error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	// Escaping for HTML makes a "<" six bytes, so a layer within its size limit could exceed the limit on a request.
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		return Envelope[any]{}, fmt.Errorf("cannot encode request: %w", err)
	}
	text := bytes.TrimSpace(data.Bytes())
	req := c.newRequest(ctx, http.MethodPost, path, nil, io.NopCloser(bytes.NewReader(text)))
	req.ContentLength = int64(len(text))
	req.Header.Set("Content-Type", "application/json")
	return c.roundTrip(req, result)
}

// roundTrip sends a request whose reply is an [Envelope], and decodes the envelope's result into result.
func (c *Client) roundTrip(req *http.Request, result any) (Envelope[any], error) {
	resp, err := c.send(req)
	if err != nil {
		return Envelope[any]{}, err
	}
	defer resp.Body.Close()
	return c.decode(req.Context(), resp.StatusCode, resp.Body, result)
}

func (c *Client) newRequest(ctx context.Context, method, path string, q query, body io.ReadCloser) *http.Request {
	target := *c.base
	target.Path = strings.TrimSuffix(target.Path, "/") + path
	target.RawQuery = url.Values(q).Encode()
	req := &http.Request{Method: method, URL: &target, Header: http.Header{}, Body: body}
	if c.config.Username != "" || c.config.Password != "" {
		req.SetBasicAuth(c.config.Username, c.config.Password)
	}
	return req.WithContext(ctx)
}

// send returns the response to req, whatever its status. A GET is repeated
// for as long as Config.RetryFor allows, counting from its first failure.
func (c *Client) send(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	var deadline time.Time
	for pause := firstRetryPause; ; pause = min(2*pause, lastRetryPause) {
		resp, err := c.exchange(req)
		c.trace(req, resp, err)
		if err == nil {
			return resp, nil
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(c.config.RetryFor)
		}
		if req.Method != http.MethodGet || isPermanent(err) || !time.Now().Before(deadline) {
			return nil, connectionError(ctx, err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *Client) trace(req *http.Request, resp *http.Response, err error) {
	switch {
	case c.config.Trace == nil:
	case err != nil:
		c.config.Trace(fmt.Sprintf("%s %s: %v", req.Method, req.URL.RequestURI(), err))
	default:
		c.config.Trace(fmt.Sprintf("%s %s: %s", req.Method, req.URL.RequestURI(), resp.Status))
	}
}

// isPermanent reports whether a failure to connect would only happen again.
func isPermanent(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, fs.ErrPermission)
}

// stream sends a request whose reply is not an [Envelope], such as a request for logs. It turns any status other than
// 200 into an error. The caller must close the response's body.
func (c *Client) stream(req *http.Request) (*http.Response, error) {
	resp, err := c.send(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		return nil, refusal(resp)
	}
	return resp, err
}

// getBytes sends a GET whose reply is not JSON, and returns the whole body.
func (c *Client) getBytes(ctx context.Context, path string, q query) ([]byte, error) {
	resp, err := c.stream(c.newRequest(ctx, http.MethodGet, path, q, nil))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, connectionError(ctx, err)
	}
	return body, nil
}

// checkID refuses an id such as "a/../b", which would send the request to another route once it is put into a path.
func checkID(what, id string) error {
	if id == "" || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return fmt.Errorf("invalid %s ID %q", what, id)
	}
	return nil
}
