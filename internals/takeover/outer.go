package takeover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/pebble/pebble/client"
)

// killDelay leaves the outer daemon the time to exit within a pod's 30 s.
const killDelay = 28 * time.Second

// layer is what we write in the outer plan, in the keys that every upstream knows.
type layer struct {
	Services   map[string]service   `yaml:"services,omitempty"`
	Checks     map[string]check     `yaml:"checks,omitempty"`
	LogTargets map[string]logTarget `yaml:"log-targets,omitempty"`
}

type service struct {
	Override       string            `yaml:"override"`
	Summary        string            `yaml:"summary,omitempty"`
	Command        string            `yaml:"command,omitempty"`
	Startup        client.Startup    `yaml:"startup,omitempty"`
	OnSuccess      string            `yaml:"on-success,omitempty"`
	OnFailure      string            `yaml:"on-failure,omitempty"`
	OnCheckFailure map[string]string `yaml:"on-check-failure,omitempty"`
	KillDelay      time.Duration     `yaml:"kill-delay,omitempty"`
}

type check struct {
	Override  string            `yaml:"override"`
	Level     client.CheckLevel `yaml:"level,omitempty"`
	Startup   client.Startup    `yaml:"startup,omitempty"`
	Period    time.Duration     `yaml:"period"`
	Timeout   time.Duration     `yaml:"timeout"`
	Threshold int               `yaml:"threshold"`
	HTTP      struct {
		URL string `yaml:"url"`
	} `yaml:"http"`
}

type logTarget struct {
	Override string   `yaml:"override"`
	Services []string `yaml:"services"`
}

// ownService is never enabled: only a takeover may start it.
func ownService(binary, socket string) service {
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	return service{
		Override:  "replace",
		Summary:   "The daemon that answers at this one's socket",
		Command:   quote(binary) + " takeover --serve " + quote(socket),
		Startup:   client.StartupDisabled,
		OnSuccess: "shutdown",
		OnFailure: "shutdown",
		KillDelay: killDelay,
	}
}

func (l layer) addTo(ctx context.Context, outer *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	text, err := yaml.Marshal(l)
	if err == nil {
		err = outer.AddLayer(ctx, client.Layer{Label: ownName, YAML: string(text), Combine: true})
	}
	if err != nil {
		return fmt.Errorf("cannot add a layer to the outer daemon: %w", err)
	}
	return nil
}

// runChange starts or stops services, if any are named, and waits for the change.
func runChange(ctx context.Context, outer *client.Client, act func(context.Context, ...string) (string, error), names ...string) (id string, err error) {
	if len(names) == 0 {
		return "", nil
	}
	if id, err = act(ctx, names...); err == nil {
		_, err = outer.WaitChange(ctx, id)
	}
	return id, err
}

func connect(socket string) *client.Client {
	c, _ := client.New(client.Config{Socket: socket}) // only a URL can be refused
	return c
}

func listens(socket string) bool {
	conn, err := net.DialTimeout("unix", socket, requestTimeout)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// lacksRoute reports whether err is from an outer daemon that is too old for the request.
func lacksRoute(err error) bool {
	refusal, ok := errors.AsType[*client.Error](err)
	return ok && (refusal.StatusCode == http.StatusNotFound || refusal.StatusCode == http.StatusMethodNotAllowed)
}
