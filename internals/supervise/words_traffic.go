package supervise

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/canonical/x-go/strutil/shlex"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/proxy"
)

// ClosedPortError says that a process is not ready because one of its private ports does not accept.
type ClosedPortError struct {
	Name string
	Port int
	// Open has the ports that the process is known to listen on.
	Open []int
}

func (e ClosedPortError) Error() string {
	text := fmt.Sprintf("waiting for its private port %d (%q) to accept", e.Port, e.Name)
	if len(e.Open) > 0 {
		text += " (it listens on " + phrase.Ports(e.Open) + ")"
	}
	return text
}

func percent(share float64) string { return strconv.FormatFloat(100*share, 'g', 3, 64) + "%" }

func describeErrors(seen ErrorsSeen, limit float64) string {
	old := percent(seen.OldShare)
	if seen.OldReplies == 0 {
		old = "no replies to compare with"
	}
	return fmt.Sprintf("%d of its %d replies were errors (%s; max-errors is %s, and the old config had %s)",
		seen.Errors, seen.Replies, percent(seen.share()), percent(limit), old)
}

// describeCut says what a process still had open when it was asked to end, or is "".
func (p *proc) describeCut() string {
	var work []string
	if p.cut.Requests > 0 {
		work = append(work, phrase.Count(p.cut.Requests, "request", "requests"))
	}
	if p.cut.Connections > 0 {
		work = append(work, phrase.Count(p.cut.Connections, "connection", "connections"))
	}
	if len(work) == 0 {
		return ""
	}
	text := "cut " + strings.Join(work, " and ")
	if p.drainedFor == nil {
		return text
	}
	if timeout := p.service.config.DrainTimeout; timeout != nil && *p.drainedFor < *timeout {
		return text + " after a drain that was shortened to " + brief(*p.drainedFor).String()
	}
	return text + fmt.Sprintf(" at drain-timeout (%s)", brief(*p.drainedFor))
}

func (c *Core) sayCut(p *proc) {
	c.logToTasks(p.service, client.KindStop, c.log(p.service, "is being stopped, which has %s.", p.describeCut()))
}

func (c *Core) sayExitedWhileDraining(last *exit) {
	p := last.of
	c.logToTasks(p.service, client.KindStop, c.log(p.service, "has ended while it was draining: %s", last))
	why := account{reason: last.String() + " while it was draining"}
	c.rememberEnd(p, client.EventExit, why, p.output, !last.clean())
}

// trafficTroubles tells of a process that is ready, but that clients cannot reach.
func (s *service) trafficTroubles() []trouble {
	p := s.serving()
	if p == nil || p.refusingPort == 0 {
		return nil
	}
	message := fmt.Sprintf("runs, but refuses connections on its private port %d, so its clients wait in vain",
		p.refusingPort)
	hint := "run: pebble restart " + shlex.Quote(s.name) + `; a check under "on-check-failure" would do that by itself`
	return []trouble{newTrouble(client.StateDegraded, message, hint)}
}

var sheddingTexts = map[proxy.Trouble]string{
	proxy.TooManyClients: "is turning clients away, as the daemon has as many connections as its limits on " +
		"descriptors and memory allow",
	proxy.IdleClientClosed: "is closing idle connections, as the daemon has as many as its limits on descriptors and " +
		"memory allow",
	proxy.TooManyWaiting:      "is turning clients away, as too many are waiting for a process",
	proxy.TooManyLargeHeaders: "is turning clients away, as too many requests have very large headers",
	proxy.WaitedTooLong:       `has turned clients away, as no process accepted them within its "wait"`,
	proxy.WouldLookLocal: "has turned a remote client away, as the server does not listen in that client's IP " +
		"family, and this host has only a loopback address in the other; have the server listen in both",
}

func (in ClientsShed) apply(c *Core) {
	if s := c.services[in.Service]; s != nil {
		c.warn(s, "has a proxied port, %q, that %s", in.Port, sheddingTexts[in.Why])
	}
}
