package client

import "context"

// ProcessInfo is one descendant of the daemon.
type ProcessInfo struct {
	// Service is empty for a stray, such as what an exec has left behind.
	Service string `json:"service"`
	PID     int    `json:"pid"`
	Parent  int    `json:"parent"`
	Name    string `json:"name"`
	// State is running, sleeping, blocked, stopped, traced or zombie.
	State string `json:"state"`
	// MemoryBytes has its share of each page that it shares, so it can be summed.
	MemoryBytes int64   `json:"memory-bytes"`
	CPUSeconds  float64 `json:"cpu-seconds"`
	// Args may hold secrets, so only admins get them.
	Args []string `json:"args,omitempty"`
}

// Processes lists the processes of the named services or, with no names, of all
// services and then the strays.
func (c *Client) Processes(ctx context.Context, services ...string) ([]ProcessInfo, error) {
	var processes []ProcessInfo
	err := c.get(ctx, "/v1/processes", query{}.with("services", services...), &processes)
	return processes, needs("listing processes", err)
}
