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

// The pause between the tries of a GET doubles from the first to the last, so
// a daemon that is just starting is found at once.
const (
	firstRetryPause = 5 * time.Millisecond
	lastRetryPause  = 250 * time.Millisecond
)

// query holds a request's parameters.
type query url.Values

// with adds a parameter for each value that is not empty.
func (q query) with(key string, values ...string) query {
	for _, value := range values {
		if value != "" {
			q[key] = append(q[key], value)
		}
	}
	return q
}

// get returns the result of a GET.
func get[R any](ctx context.Context, c *Client, path string, q query) (R, error) {
	reply, err := roundTrip[R](c, c.newRequest(ctx, http.MethodGet, path, q, nil))
	return reply.Result, err
}

// post sends body as JSON, and returns the whole reply.
func post[R any](ctx context.Context, c *Client, path string, body any) (Envelope[R], error) {
	data, err := json.Marshal(body)
	if err != nil {
		return Envelope[R]{}, fmt.Errorf("cannot encode request: %w", err)
	}
	req := c.newRequest(ctx, http.MethodPost, path, nil, io.NopCloser(bytes.NewReader(data)))
	req.ContentLength = int64(len(data))
	req.Header.Set("Content-Type", "application/json")
	return roundTrip[R](c, req)
}

// tell is a post whose result says nothing.
func (c *Client) tell(ctx context.Context, path string, body any) error {
	_, err := post[json.RawMessage](ctx, c, path, body)
	return err
}

func roundTrip[R any](c *Client, req *http.Request) (Envelope[R], error) {
	resp, err := c.send(req)
	if err != nil {
		return Envelope[R]{}, err
	}
	defer resp.Body.Close()
	return decode[R](c, resp.StatusCode, resp.Body)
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
		resp, err := c.transport.RoundTrip(req)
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

// decode reads an envelope, and turns one of type error into an [*Error].
func decode[R any](c *Client, statusCode int, body io.Reader) (Envelope[R], error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return Envelope[R]{}, &ConnectionError{err}
	}
	// An error's result does not fit R, but Unmarshal still fills in the type.
	var reply Envelope[R]
	err = json.Unmarshal(data, &reply)
	switch reply.Type {
	case ReplySync, ReplyAsync:
		if err != nil {
			return Envelope[R]{}, fmt.Errorf("cannot decode reply: %w", err)
		}
		c.mu.Lock()
		c.latestWarning = reply.LatestWarning
		c.mu.Unlock()
		return reply, nil
	default:
		return Envelope[R]{}, decodeError(statusCode, data)
	}
}

// decodeError makes an [*Error] of a reply, which may be from a proxy rather
// than the daemon.
func decodeError(statusCode int, data []byte) error {
	var reply Envelope[Error]
	if json.Unmarshal(data, &reply) != nil || reply.Result.Message == "" {
		reply.Result.Message = fmt.Sprintf("unexpected reply from server: %d %s", statusCode, http.StatusText(statusCode))
	}
	reply.Result.StatusCode = statusCode
	return &reply.Result
}

// stream returns the response to a request whose reply is no envelope, unless
// it is a refusal. The caller closes the body.
func (c *Client) stream(req *http.Request) (*http.Response, error) {
	resp, err := c.send(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, refusal(resp)
	}
	return resp, nil
}

// refusal consumes a response that failed, and returns its error.
func refusal(resp *http.Response) error {
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return &ConnectionError{err}
	}
	return decodeError(resp.StatusCode, data)
}

// checkID refuses an id that could lead a path to another route.
func checkID(what, id string) error {
	if id == "" || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return fmt.Errorf("invalid %s ID %q", what, id)
	}
	return nil
}
