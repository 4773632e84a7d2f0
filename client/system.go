package client

import (
	"context"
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
	return get[SystemInfo](ctx, c, "/v1/system-info", nil)
}

// Metrics returns the daemon's metrics, in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) {
	return c.getBytes(ctx, "/v1/metrics", nil)
}
