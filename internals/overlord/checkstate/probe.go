package checkstate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// How much of a reply's body, or of a command's output, goes into an error.
const (
	detailBytes = 512
	detailLines = 5
)

// probe probes once. If the connection is refused, it adds where the bound
// services do listen.
func (m *Manager) probe(ctx context.Context, c *check) error {
	err := m.attempt(ctx, c.probe)
	if err == nil || !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	findings := 0
	for _, w := range c.wards {
		if !w.service.Alive || findings == maxNamed {
			continue
		}
		if finding := m.opts.Diagnose(w.Service, c.probe.Endpoint); finding != "" {
			findings++
			err = fmt.Errorf("%w; %s", err, finding)
		}
	}
	return err
}

func (m *Manager) attempt(ctx context.Context, p *plan.Probe) (err error) {
	deadline := time.Now().Add(p.Timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch p.Kind {
	case plan.TCPProbe:
		err = Connect(ctx, p.Endpoint)
	case plan.HTTPProbe:
		err = m.get(ctx, p.HTTP)
	case plan.ExecProbe:
		err = m.exec(ctx, p.Exec)
	}
	if err != nil && !time.Now().Before(deadline) {
		return fmt.Errorf("check timed out after %s", p.Timeout)
	}
	return err
}

// newHTTPClient connects anew for each probe: a connection that was kept would
// pass after the listener had closed, and hold a service's graceful stop up.
func newHTTPClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dial,
		DisableKeepAlives:      true,
		ForceAttemptHTTP2:      true,
		MaxResponseHeaderBytes: 1 << 20,
	}}
}

func (m *Manager) get(ctx context.Context, check *plan.HTTPCheck) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, check.URL, nil)
	if err != nil {
		return fmt.Errorf("invalid url: %w", errors.Unwrap(err)) // the rest would quote a password
	}
	for key, value := range check.Headers {
		request.Header.Set(key, value)
	}
	response, err := m.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, detailBytes)) // the status is the error; this only adds to it
	lines := splitLines(strings.ToValidUTF8(string(body), "\ufffd"))
	return withDetail(fmt.Sprintf("non-2xx status code %d", response.StatusCode), lines[:min(len(lines), detailLines)])
}

func (m *Manager) exec(ctx context.Context, command *plan.Command) error {
	vars := make(map[string]string)
	if command.Context != "" {
		service, err := m.opts.Services.Context(command.Context)
		if err != nil {
			return err
		}
		maps.Copy(vars, service.Environment)
	}
	maps.Copy(vars, command.Env)
	user, err := command.Account.Resolve()
	if err != nil {
		return err
	}
	spec := process.Spec{Argv: command.Argv, Env: process.Environ(vars), Dir: command.WorkingDir, Account: user}
	exit, output, err := m.opts.Reaper.Run(ctx, spec, detailBytes)
	if err != nil || exit.Code == 0 {
		return err
	}
	lines := splitLines(output)
	return withDetail(fmt.Sprintf("exit status %d", exit.Code), lines[max(0, len(lines)-detailLines):])
}

func splitLines(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }

func withDetail(message string, lines []string) error {
	if detail := strings.Join(lines, "\n"); detail != "" {
		message += "; " + detail
	}
	return errors.New(message)
}
