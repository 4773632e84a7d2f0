package cli

// This file is "pebble status SERVICE": one page with everything about one service.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// A service's page shows this many of its last history entries, and of its last lines of output.
const pageEvents, pageLines = 5, 8

// statusPage is what "pebble status" shows. Without a service, only Status is set. With a service, Status is
// narrowed to that service, and the other fields describe it.
type statusPage struct {
	client.Status
	Service   *client.ServiceInfo   `json:"service,omitempty"`
	Processes []client.ProcessInfo  `json:"processes,omitempty"`
	Ports     []client.PortInfo     `json:"ports,omitempty"`
	Checks    []client.CheckInfo    `json:"checks,omitempty"`
	History   []client.HistoryEntry `json:"history,omitempty"`
	Logs      []client.LogEntry     `json:"logs,omitempty"`
}

// readStatus reads just enough of a page to know its status. names is empty, or holds the name of one
// service.
func (a *app) readStatus(ctx context.Context, names []string) (p statusPage, err error) {
	p.Status, err = a.client.Status(ctx)
	if err != nil {
		return p, err
	}
	if len(names) == 0 {
		return p, nil
	}
	name := names[0]
	services, err := a.client.Services(ctx)
	if err != nil {
		return statusPage{}, err
	}
	known := mapped(services, func(s client.ServiceInfo) string { return s.Name })
	at := slices.Index(known, name)
	if at < 0 {
		return statusPage{}, fmt.Errorf("cannot find service %q%s", name, nearest(name, known))
	}
	p.Service = &services[at]
	p.Checks, err = a.client.Checks(ctx, client.CheckFilter{})
	if err != nil {
		return statusPage{}, err
	}
	p.Checks = slices.DeleteFunc(p.Checks, func(c client.CheckInfo) bool { return !slices.Contains(c.Services, name) })

	p.Status = p.ownStatus()
	return p, nil
}

// ownStatus narrows the daemon's status to the page's service and its checks, which alone decide the state.
// It then adds the reasons of any service that causes their trouble, and of the causes of those, and so on.
func (p statusPage) ownStatus() client.Status {
	own := client.Status{Status: client.StateOK}
	own.Reasons = filtered(p.Reasons, func(r client.StatusReason) bool {
		return r.Service == p.Service.Name || p.isAboutOwnCheck(r)
	})
	if len(own.Reasons) > 0 {
		own.Status = own.Reasons[0].Status
	}
	seen := map[string]bool{p.Service.Name: true, "": true}
	for i := 0; i < len(own.Reasons); i++ {
		cause := own.Reasons[i].Cause
		if !seen[cause] {
			seen[cause] = true
			ofCause := filtered(p.Reasons, func(r client.StatusReason) bool { return r.Service == cause })
			own.Reasons = append(own.Reasons, ofCause...)
		}
	}
	return own
}

// isAboutOwnCheck reports whether a reason (one thing that is not as the plan says) is about one of the
// checks that the page's service names.
func (p statusPage) isAboutOwnCheck(r client.StatusReason) bool {
	hasReasonsName := func(c client.CheckInfo) bool { return c.Name == r.Name }
	return r.Kind == client.ReasonCheck && slices.ContainsFunc(p.Checks, hasReasonsName)
}

// readPage waits up to timeout for the status to be "ok", and then reads the rest of a service's page.
func (a *app) readPage(ctx context.Context, names []string, timeout time.Duration) (statusPage, error) {
	p, err := a.awaitOK(ctx, names, timeout)
	if err != nil {
		return p, err
	}
	if p.Service == nil {
		return p, nil
	}
	name := p.Service.Name
	// The daemon cannot list processes if it has no /proc. The page is then shown without them.
	p.Processes, _ = a.client.Processes(ctx, name)
	p.Ports, err = a.client.Ports(ctx)
	if err != nil {
		return p, err
	}
	p.Ports = slices.DeleteFunc(p.Ports, func(port client.PortInfo) bool { return port.Service != name })
	p.History, err = a.client.History(ctx, name)
	if err != nil {
		return p, err
	}
	for entry, err := range a.client.Logs(ctx, client.LogFilter{Services: []string{name}, N: pageLines}) {
		if err != nil {
			return p, err
		}
		p.Logs = append(p.Logs, entry)
	}
	return p, nil
}

// printPage prints a service's page: a list of facts, and then its processes, last events, last crash and
// last output.
func (a *app) printPage(p statusPage) {
	s := p.Service
	// A page is laid out to a width even when it is piped, unlike other listings.
	newTable := func(title string, columns ...string) *table {
		a.printf("%s", title)
		t := a.newTable(columns...)
		t.width = cmp.Or(t.width, lineWidth(a.stdout))
		return t
	}
	facts := newTable("")
	a.printWrapped("", escape(s.Name)+": "+a.colouredState(string(p.Status.Status)), 0, facts.width)
	fact := func(label string, texts ...string) {
		text := strings.Join(texts, "\n")
		if text != "" {
			facts.add(label, text)
		}
	}
	state := a.colouredState(string(s.Current))
	if !s.CurrentSince.IsZero() {
		age := clock().Sub(s.CurrentSince).Truncate(time.Second)
		state += fmt.Sprintf(" since %s (%s ago)", a.whenPrecisely(s.CurrentSince), age)
	}
	fact("State", state+"; "+escape(string(s.Startup)))
	var causes, troubles []string
	for _, r := range causesFirst(p.Reasons) {
		switch {
		case p.isAboutOwnCheck(r):
			// The Checks line below covers these.
		case r.Service == s.Name:
			if s.Next != "" {
				// The Next line says what follows. The reason's own copy came from an earlier request, so a
				// countdown in it could contradict that line.
				r.Next = ""
			}
			troubles = append(troubles, reasonText(r, false))
		default:
			causes = append(causes, escape(subject(r))+": "+reasonText(r, false))
		}
	}
	fact("Cause", causes...)
	fact("Trouble", troubles...)
	if len(p.Reasons) == 0 {
		fact("Notes", escape(strings.Join(s.Notes, "; ")))
	}
	fact("Next", escape(s.Next))
	fact("Checks", mapped(p.Checks, a.describeCheck)...)
	fact("Stale", escape(strings.Join(s.Changed, ", ")))
	fact("Restarts", restartCount(*s))
	fact("Ports", mapped(p.Ports, a.describePort)...)
	var memory int64
	var cpu float64
	for _, process := range p.Processes {
		memory += process.MemoryBytes
		cpu += process.CPUSeconds
	}
	if len(p.Processes) > 0 {
		count := phrase.Count(len(p.Processes), "process", "processes")
		fact("Uses", fmt.Sprintf("%s of memory and %s of CPU, in %s", memorySize(memory), cpuTime(cpu), count))
	}
	facts.print()

	// withCopy puts a cell for the copy before the others, if the service has "replicas".
	withCopy := func(cell string, cells ...string) []string {
		if s.Replicas == nil {
			return cells
		}
		return append([]string{cell}, cells...)
	}
	if s.Replicas != nil {
		t := newTable("\n", "Copy", "Current", "Notes")
		for _, r := range s.Replicas {
			t.row(strconv.Itoa(r.Index), string(r.Current), strings.Join(r.Notes, "; "))
		}
		t.print()
	}
	if len(p.Processes) > 0 {
		t := newTable("\n", withCopy("Copy", "PID", "State", "Memory", "CPU", "Command")...)
		walkTree(p.Processes, func(process client.ProcessInfo, cells []string) {
			t.row(withCopy(optional(process.Replica), cells...)...)
		})
		t.print()
	}
	events := fold(p.History)
	if len(events) > 0 {
		t := newTable("\n", withCopy("Copy", "Time", "Event", "Reason")...)
		for _, e := range events[max(0, len(events)-pageEvents):] {
			t.add(withCopy(optional(e.Replica), a.whenPrecisely(e.Time), a.eventCell(e), a.reasonCell(e))...)
		}
		t.print()
	}
	a.printLastCrash(p.History)
	if len(p.Logs) > 0 {
		t := newTable("\nLast output\n")
		for _, entry := range p.Logs {
			if entry.Replica != nil {
				entry.Message = "[" + phrase.Copy(entry.Service, entry.Replica) + "] " + entry.Message
			}
			t.add(entry.Time.In(clock().Location()).Format(time.TimeOnly), quote(entry.Message+"\n"))
		}
		t.print()
	}
}

// printLastCrash shows all of the output that is kept from the service's newest crash, however long ago
// that was.
func (a *app) printLastCrash(history []client.HistoryEntry) {
	crashes := filtered(history, func(e client.HistoryEntry) bool { return e.Crash })
	if len(crashes) == 0 {
		return
	}
	crash := crashes[len(crashes)-1]
	output := quote(cmp.Or(crash.CrashOutput, crash.Output))
	if output == "" {
		return
	}
	// The entry's Next is left out, as "it will be restarted" may be long out of date.
	reason := cmp.Or(crash.Summary, crash.Reason)
	if crash.Replica != nil {
		reason = fmt.Sprintf("copy %d: %s", *crash.Replica, reason)
	}
	title := fmt.Sprintf("\nLast crash, %s: %s", a.whenPrecisely(crash.Time), escape(reason))
	a.printWrapped("", title, 0, lineWidth(a.stdout))
	width := a.screenWidth()
	if width > 0 {
		a.printWrapped("", output, 0, width)
	} else {
		// Piped output is not wrapped, so that each line can be searched for whole.
		a.println(output)
	}
}

// describeCheck says in a sentence how a check is doing, with its last error on the lines beneath.
func (a *app) describeCheck(c client.CheckInfo) string {
	status := checkStatus(c)
	outlook := checkOutlook(c)
	text := a.paint(status, escape(c.Name)) + " is "
	switch {
	case c.Status == client.CheckDown:
		// The outlook of a check that is down says so itself: "down for 3 probes".
		text += cmp.Or(outlook, escape(status))
	case outlook != "":
		text += escape(status) + "; " + outlook
	default:
		text += escape(status)
	}
	problem := checkErrorText(c, c.LastError)
	if problem != "" && c.Status != client.CheckInactive {
		text += "\n" + problem
	}
	return text
}

func (a *app) describePort(port client.PortInfo) string {
	text := strings.TrimSpace(fmt.Sprintf("%s %s/%s", port.Name, portNumbers(port), port.Protocol))
	if port.Host != "" {
		text += " on " + port.Host
	}
	text = escape(text) + ": " + a.colouredState(string(port.State))
	if port.Proxy != nil {
		text += "; " + escape(describeProxy(port.Proxy))
	}
	return text
}
