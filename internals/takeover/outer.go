// This file has the helpers for making requests to the outer daemon. The outer daemon is the daemon
// that this program takes over, and that keeps running beside ours.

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
	"github.com/pebble/pebble/internals/plan"
)

// killDelay is how long the outer daemon lets our daemon take to shut down. It leaves the outer daemon the time to exit
// within the 30 s that Kubernetes gives a pod by default.
const killDelay = 28 * time.Second

// ownLayer defines the service that runs our daemon. The service is never enabled, because only a
// takeover may start it.
func ownLayer(binary, socket string) plan.Sections {
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	return plan.Sections{Services: map[string]*plan.Service{ownName: {
		Override:  plan.Replace,
		Summary:   "The daemon that answers at this one's socket",
		Command:   plan.Text(quote(binary) + " takeover --serve " + quote(socket)),
		Startup:   plan.Disabled,
		OnSuccess: plan.Shutdown,
		OnFailure: plan.Shutdown,
		KillDelay: new(killDelay),
	}}}
}

// addLayer merges layer into our layer in the outer daemon's plan. It may use only keys that every supported version of
// upstream Pebble knows.
func addLayer(ctx context.Context, outer *client.Client, layer plan.Sections) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	text, err := yaml.Marshal(layer)
	if err == nil {
		err = outer.AddLayer(ctx, client.Layer{Label: ownName, YAML: string(text), Combine: true})
	}
	if err != nil {
		return fmt.Errorf("cannot add a layer to the outer daemon: %w", err)
	}
	return nil
}

// serviceAction is a method of the client that starts or stops services.
type serviceAction func(ctx context.Context, names ...string) (changeID string, err error)

// runChange starts or stops the named services, and waits for that change to end. With no names it does nothing.
func runChange(ctx context.Context, outer *client.Client, act serviceAction, names ...string) (id string, err error) {
	if len(names) == 0 {
		return "", nil
	}
	id, err = act(ctx, names...)
	if err == nil {
		_, err = outer.WaitChange(ctx, id)
	}
	return id, err
}

func connect(socket string) *client.Client {
	// New can fail only for a config with a base URL.
	c, _ := client.New(client.Config{Socket: socket})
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
	if !ok {
		return false
	}
	return refusal.StatusCode == http.StatusNotFound || refusal.StatusCode == http.StatusMethodNotAllowed
}
