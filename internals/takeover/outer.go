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

// killDelay leaves the outer daemon the time to exit within a pod's 30 s.
const killDelay = 28 * time.Second

// ownLayer defines our service, which is never enabled: only a takeover may start it.
func ownLayer(binary, socket string) plan.Sections {
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	return plan.Sections{Services: map[string]*plan.Service{ownName: {
		Override:  plan.Replace,
		Summary:   "The daemon that answers at this one's socket",
		Command:   quote(binary) + " takeover --serve " + quote(socket),
		Startup:   plan.Disabled,
		OnSuccess: plan.Shutdown,
		OnFailure: plan.Shutdown,
		KillDelay: new(killDelay),
	}}}
}

// addLayer writes in the outer plan. The layer may use only keys that every upstream knows.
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
