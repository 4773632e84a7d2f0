package client

import (
	"context"
	"io"
	"net/http"
)

// SystemInfo describes the daemon.
type SystemInfo struct {
	// BootID changes when the daemon restarts.
	BootID       string `json:"boot-id"`
	HTTPAddress  string `json:"http-address,omitempty"`
	HTTPSAddress string `json:"https-address,omitempty"`
	Version      string `json:"version"`
}

// SystemInfo returns the daemon's version and addresses.
func (c *Client) SystemInfo(ctx context.Context) (SystemInfo, error) {
	var info SystemInfo
	err := c.get(ctx, "/v1/system-info", nil, &info)
	return info, err
}

// Metrics returns the daemon's metrics, in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	resp, err := c.stream(c.newRequest(ctx, http.MethodGet, "/v1/metrics", nil, nil))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, connectionError(ctx, err)
	}
	return text, nil
}
