// This file finds what would make a takeover fail, before anything is added to the outer daemon's plan. The outer
// daemon is the daemon that this program takes over. Upstream Pebble cannot remove a layer, so a takeover that fails
// later leaves our service in that plan, where it can confuse the charm.

package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/planstate"
	"github.com/pebble/pebble/internals/overlord/servstate"
	"github.com/pebble/pebble/internals/plan"
)

// runRehearsal has the outer daemon run Rehearse as a command. That command has the user and the environment that our
// daemon would have, which the caller of Perform may not.
func runRehearsal(ctx context.Context, outer *client.Client, binary string, at paths) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout+requestTimeout)
	defer cancel()
	request := client.ExecRequest{
		Command: []string{binary, "takeover", "--rehearse", at.socket},
		// Upstream's default is the user's home directory, which an image may lack.
		WorkingDir: "/",
		Timeout:    client.Duration(startTimeout),
	}
	var output strings.Builder
	rehearsal, err := outer.Exec(ctx, request, client.Streams{Stdout: &output})
	var code int
	if err == nil {
		code, err = rehearsal.Wait(ctx)
	}
	if err != nil {
		return fmt.Errorf("the outer daemon cannot run %q: %w", binary, err)
	}
	if code != 0 {
		reason := strings.TrimPrefix(strings.TrimSpace(output.String()), "error: ")
		return errors.New(cmp.Or(reason, fmt.Sprintf("under the outer daemon, %q exits with code %d", binary, code)))
	}
	return nil
}

// Rehearse returns the reason for which a takeover of the daemon at socket would fail, or nil if it knows of none. It
// writes only in our own daemon's directory.
func Rehearse(ctx context.Context, socket string) error {
	at := paths{socket}
	outer := connect(at.outer())
	defer outer.Close()
	now, err := readSnapshot(ctx, outer)
	if err != nil {
		return fmt.Errorf("cannot read the outer daemon: %w", err)
	}
	ours, err := loadPlan(now, at.home())
	if err != nil {
		return fmt.Errorf("cannot start the new daemon: %w", err)
	}
	for _, name := range now.servicesIn(client.ServiceActive) {
		// Only our own daemon, taken over by force, can have a service with files or one that has left the plan.
		config := ours.Configs[name]
		if config == nil || config.HasFiles() {
			continue
		}
		if err := servstate.CheckStart(ctx, config.With(plan.Contents{})); err != nil {
			return fmt.Errorf("service %q would not start again: %w", name, err)
		}
	}
	return tryLoopback()
}

// loadPlan saves the outer daemon's plan in home, and reads it back as our daemon would.
func loadPlan(now *snapshot, home string) (*plan.Plan, error) {
	if err := now.savePlan(home); err != nil {
		return nil, err
	}
	plans, _, err := planstate.New(planstate.Options{Dir: home, Log: logger.New(io.Discard, false)})
	if err != nil {
		return nil, err
	}
	return plans.Plan(), nil
}

// tryLoopback returns an error if the outer daemon's probes could not reach our daemon.
func tryLoopback() error {
	listener, err := listenForProbes()
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := net.DialTimeout("tcp", listener.Addr().String(), requestTimeout)
	if err != nil {
		return fmt.Errorf("the outer daemon could not reach the new one: %w", err)
	}
	return conn.Close()
}
