package client

// SystemInfo describes the daemon.
type SystemInfo struct {
	// BootID changes when the daemon restarts.
	BootID       string `json:"boot-id"`
	HTTPAddress  string `json:"http-address,omitempty"`
	HTTPSAddress string `json:"https-address,omitempty"`
	Version      string `json:"version"`
}
