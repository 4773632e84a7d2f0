package tests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/expfmt"
	prommodel "github.com/prometheus/common/model"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// This file holds the harness's shorthands for the command line and the API.

func (d *daemon) command(args ...string) *exec.Cmd {
	cmd := exec.Command(pebbleBinary, args...)
	cmd.Env, cmd.Dir = d.env, d.work
	return cmd
}

// tryCLI runs a pebble command that may fail.
func (d *daemon) tryCLI(args ...string) (stdout, stderr string, code int) {
	var out, errOut bytes.Buffer
	cmd := d.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		d.c.Assert(err, IsNil)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// cli runs a command that should succeed, and returns its stdout.
func (d *daemon) cli(args ...string) string {
	stdout, stderr, code := d.tryCLI(args...)
	d.c.Assert(code, Equals, 0, Commentf("pebble %s: %s", strings.Join(args, " "), stderr))
	return stdout
}

// tryAdd adds a layer, or combines it into the layer that already has the label.
func (d *daemon) tryAdd(label, layer string) error {
	return d.AddLayer(d.ctx, client.Layer{Label: label, YAML: d.expand(layer), Combine: true})
}

func (d *daemon) add(label, layer string) { d.c.Assert(d.tryAdd(label, layer), IsNil) }

// try waits for the change that a request began, however it ends: d.try(d.Start(d.ctx, "web")).
func (d *daemon) try(id string, err error) client.Change {
	d.c.Assert(err, IsNil)
	ctx, cancel := context.WithTimeout(d.ctx, patience)
	defer cancel()
	if _, err := d.WaitChange(ctx, id); !errors.As(err, new(*client.ChangeFailedError)) {
		d.c.Assert(err, IsNil, Commentf("%s", d.logTail()))
	}
	return must(d.Change(d.ctx, id))(d.c)
}

// do is like try, but fails the test unless the change succeeds.
func (d *daemon) do(id string, err error) client.Change {
	change := d.try(id, err)
	d.c.Assert(change.Status, Equals, client.ChangeDone, Commentf("%s", change.Err))
	return change
}

func (d *daemon) replan() client.Change { return d.do(d.Replan(d.ctx)) }

func (d *daemon) service(name string) client.ServiceInfo {
	infos := must(d.Services(d.ctx, name))(d.c)
	d.c.Assert(infos, HasLen, 1)
	return infos[0]
}

func (d *daemon) restarts(name string) int { return *d.service(name).Restarts }

func (d *daemon) untilService(name string, status client.ServiceStatus) {
	d.until(fmt.Sprintf("%s is %s", name, status), func() bool { return d.service(name).Current == status })
}

// untilNoted waits until a service has a note, which "pebble services" shows in its Notes column.
func (d *daemon) untilNoted(name, note string) {
	d.until(fmt.Sprintf("%s has the note %q", name, note), func() bool {
		return slices.Contains(d.service(name).Notes, note)
	})
}

// statusText is what "pebble status" prints, whatever its exit code.
func (d *daemon) statusText() string {
	text, _, _ := d.tryCLI("status")
	return text
}

func (d *daemon) check(name string) client.CheckInfo {
	infos := must(d.Checks(d.ctx, client.CheckFilter{Names: []string{name}}))(d.c)
	d.c.Assert(infos, HasLen, 1)
	return infos[0]
}

func (d *daemon) untilCheck(name string, status client.CheckStatus) {
	d.until(fmt.Sprintf("check %s is %s", name, status), func() bool { return d.check(name).Status == status })
}

func (d *daemon) untilStatus(state client.State) (status client.Status) {
	d.until(fmt.Sprintf("the status is %s", state), func() bool {
		status = must(d.Status(d.ctx))(d.c)
		return status.Status == state
	})
	return status
}

// untilWarned waits for a warning that holds text.
func (d *daemon) untilWarned(text string) {
	d.until(fmt.Sprintf("a warning says %q", text), func() bool {
		warnings := must(d.Notices(d.ctx, client.NoticeFilter{Types: []client.NoticeType{client.NoticeWarning}}))(d.c)
		return slices.ContainsFunc(warnings, func(n client.Notice) bool { return strings.Contains(n.Key, text) })
	})
}

// kill sends SIGKILL to a service's main process, through the API.
func (d *daemon) kill(name string) { d.c.Assert(d.Signal(d.ctx, "SIGKILL", name), IsNil) }

// refresh probes a check now, and returns the result.
func (d *daemon) refresh(check string) client.RefreshResult {
	return must(d.RefreshCheck(d.ctx, check))(d.c)
}

// events returns the kind of each entry in a service's history.
func (d *daemon) events(name string) (events []client.HistoryEvent) {
	for _, entry := range must(d.History(d.ctx, name))(d.c) {
		events = append(events, entry.Event)
	}
	return events
}

// layerList returns "ORDER LABEL SOURCE" for each layer.
func (d *daemon) layerList() (list []string) {
	for _, layer := range must(d.Layers(d.ctx))(d.c) {
		list = append(list, fmt.Sprint(layer.Order, " ", layer.Label, " ", layer.Source))
	}
	return list
}

// scrape parses the metrics as Prometheus does. A key is a metric's name and label values, joined by commas.
func (d *daemon) scrape() map[string]float64 {
	parser := expfmt.NewTextParser(prommodel.LegacyValidation)
	samples := make(map[string]float64)
	for name, family := range must(parser.TextToMetricFamilies(bytes.NewReader(must(d.Metrics(d.ctx))(d.c))))(d.c) {
		d.c.Check(family.GetHelp(), Not(Equals), "")
		for _, metric := range family.GetMetric() {
			key := name
			for _, label := range metric.GetLabel() {
				key += "," + label.GetValue()
			}
			namedAsCounter := strings.HasSuffix(name, "_count") || strings.HasSuffix(name, "_total")
			d.c.Check(metric.GetCounter() != nil, Equals, namedAsCounter, Commentf("the type of %s", name))
			samples[key] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return samples
}

// notify records a custom notice, and returns its id. The daemon answers only once the notice, and all
// state that was queued before it, is on disk. Tests therefore also call notify before they kill the
// daemon.
func (d *daemon) notify(key string) uint64 {
	return idNumber(d.c, must(d.Notify(d.ctx, key, nil, 0))(d.c))
}

// customKeys returns the key of each custom notice.
func (d *daemon) customKeys() (keys []string) {
	filter := client.NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}}
	for _, notice := range must(d.Notices(d.ctx, filter))(d.c) {
		keys = append(keys, notice.Key)
	}
	return keys
}

// addReader adds an identity that gives a local uid read access.
func (d *daemon) addReader(name string, uid uint32) error {
	return d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		name: {Access: client.AccessRead, Local: &client.LocalIdentity{UserID: &uid}},
	})
}

func idNumber(c *C, id string) uint64 { return must(strconv.ParseUint(id, 10, 64))(c) }

// checkSupervises kills a service, and waits for the daemon to restart it.
func (d *daemon) checkSupervises(name string) {
	d.untilService(name, client.ServiceActive)
	old := d.service(name).PID
	d.kill(name)
	d.until(name+" is restarted", func() bool { pid := d.service(name).PID; return pid != 0 && pid != old })
}

func (d *daemon) checkHealthy() {
	d.c.Check(must(d.Healthy(d.ctx, client.CheckFilter{}))(d.c), Equals, true, Commentf("%s", d.logTail()))
}
