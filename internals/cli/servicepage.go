package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// How much of the past a service's page shows.
const pageEvents, pageLines = 5, 8

// page is what "status" shows: the daemon's status, or all about one service.
type page struct {
	client.Status
	Service   *client.ServiceInfo   `json:"service,omitempty"`
	Processes []client.ProcessInfo  `json:"processes,omitempty"`
	Ports     []client.PortInfo     `json:"ports,omitempty"`
	Checks    []client.CheckInfo    `json:"checks,omitempty"`
	History   []client.HistoryEntry `json:"history,omitempty"`
	Logs      []client.LogEntry     `json:"logs,omitempty"`
}

// readPage takes no name, or a service's. It reads just enough to know the status.
func (a *app) readPage(ctx context.Context, names []string) (p page, err error) {
	if p.Status, err = a.client.Status(ctx); err != nil || len(names) == 0 {
		return p, err
	}
	name := names[0]
	services, err := a.client.Services(ctx)
	if err != nil {
		return page{}, err
	}
	known := mapped(services, func(s client.ServiceInfo) string { return s.Name })
	at := slices.Index(known, name)
	if at < 0 {
		return page{}, fmt.Errorf("cannot find service %q%s", name, nearest(name, known))
	}
	p.Service = &services[at]
	if p.Checks, err = a.client.Checks(ctx, client.CheckFilter{}); err != nil {
		return page{}, err
	}
	p.Checks = slices.DeleteFunc(p.Checks, func(c client.CheckInfo) bool { return !slices.Contains(c.Services, name) })

	all := p.Reasons
	p.Status = client.Status{Status: client.StateOK, Reasons: []client.StatusReason{}}
	for _, r := range all {
		if r.Service == name || p.isAboutOwnCheck(r) {
			p.Reasons = append(p.Reasons, r)
			p.Status.Status = p.Reasons[0].Status
		}
	}
	for seen, i := map[string]bool{name: true, "": true}, 0; i < len(p.Reasons); i++ {
		if cause := p.Reasons[i].Cause; !seen[cause] {
			seen[cause] = true
			p.Reasons = append(p.Reasons, slices.DeleteFunc(slices.Clone(all), func(r client.StatusReason) bool { return r.Service != cause })...)
		}
	}
	return p, nil
}

func (p page) isAboutOwnCheck(r client.StatusReason) bool {
	return r.Kind == client.ReasonCheck && slices.ContainsFunc(p.Checks, func(c client.CheckInfo) bool { return c.Name == r.Name })
}

// fillPage adds the rest of a service's page.
func (a *app) fillPage(ctx context.Context, p *page) (err error) {
	if p.Service == nil {
		return nil
	}
	name := p.Service.Name
	p.Processes, _ = a.client.Processes(ctx, name) // there may be no /proc
	if p.Ports, err = a.client.Ports(ctx); err != nil {
		return err
	}
	p.Ports = slices.DeleteFunc(p.Ports, func(port client.PortInfo) bool { return port.Service != name })
	if p.History, err = a.client.History(ctx, name); err != nil {
		return err
	}
	for entry, err := range a.client.Logs(ctx, client.LogFilter{Services: []string{name}, N: pageLines}) {
		if err != nil {
			return err
		}
		p.Logs = append(p.Logs, entry)
	}
	return nil
}

func (a *app) printPage(p page, times *timeStyle) {
	s := p.Service
	newTable := func(title string, columns ...string) *table {
		a.printf("%s", title)
		t := a.newTable(columns...)
		t.width = cmp.Or(t.width, lineWidth(a.stdout))
		return t
	}
	facts := newTable("")
	a.printWrapped("", escape(s.Name)+": "+a.painted(string(p.Status.Status)), 0, facts.width)
	fact := func(label string, texts ...string) {
		if text := strings.Join(texts, "\n"); text != "" {
			facts.add(label, text)
		}
	}
	state := a.painted(string(s.Current))
	if !s.CurrentSince.IsZero() {
		state += fmt.Sprintf(" since %s (%s ago)", times.precise(s.CurrentSince), clock().Sub(s.CurrentSince).Truncate(time.Second))
	}
	fact("State", state+"; "+escape(string(s.Startup)))
	var causes, troubles, ports, checks []string
	for _, r := range causesFirst(p.Reasons) {
		switch {
		case p.isAboutOwnCheck(r): // shown under Checks
		case r.Service == s.Name:
			troubles = append(troubles, withoutClause(reasonText(r, false), s.Next))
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
	for _, c := range p.Checks {
		status, outlook := checkStatus(c), checkOutlook(c)
		if rest, isDown := strings.CutPrefix(outlook, "down"); isDown {
			outlook = rest
		} else if outlook != "" {
			outlook = "; " + outlook
		}
		checks = append(checks, escape(c.Name)+" is "+a.painted(status)+outlook)
		if problem := plainCheckError(c, c.LastError); problem != "" && c.Status != client.CheckInactive {
			checks = append(checks, problem)
		}
	}
	fact("Checks", checks...)
	fact("Stale", escape(strings.Join(s.Changed, ", ")))
	fact("Restarts", restartCount(*s))
	for _, port := range p.Ports {
		text := strings.TrimSpace(fmt.Sprintf("%s %s/%s", port.Name, portNumbers(port), port.Protocol))
		if port.Host != "" {
			text += " on " + port.Host
		}
		ports = append(ports, escape(text)+": "+a.painted(string(port.State)))
	}
	fact("Ports", ports...)
	memory, cpu := int64(0), 0.0
	for _, process := range p.Processes {
		memory, cpu = memory+process.MemoryBytes, cpu+process.CPUSeconds
	}
	if len(p.Processes) > 0 {
		fact("Uses", fmt.Sprintf("%s of memory and %s of CPU, in %s", memorySize(memory), cpuTime(cpu), phrase.Count(len(p.Processes), "process", "processes")))
	}
	facts.print()

	if len(p.Processes) > 0 {
		t := newTable("\n", "PID", "State", "Memory", "CPU", "Command")
		walkTree(p.Processes, func(_ client.ProcessInfo, cells []string) { t.row(cells...) })
		t.print()
	}
	if events := fold(p.History); len(events) > 0 {
		t := newTable("\n", "Time", "Event", "Reason")
		for _, e := range events[max(0, len(events)-pageEvents):] {
			t.row(times.precise(e.Time), e.event(), e.reason(times))
		}
		t.print()
	}
	if len(p.Logs) > 0 {
		t := newTable("\nLast output\n")
		for _, entry := range p.Logs {
			t.add(entry.Time.In(clock().Location()).Format(time.TimeOnly), quote(entry.Message+"\n"))
		}
		t.print()
	}
}

// withoutClause drops the end of a reason's first line, from a clause that begins
// as next does. A countdown that was read twice could contradict itself.
func withoutClause(reason, next string) string {
	first, _, _ := strings.Cut(reason, "\n")
	if words := strings.Fields(next); len(words) > 2 {
		if i := strings.LastIndex(first, "; "+strings.Join(words[:3], " ")); i >= 0 {
			return first[:i] + reason[len(first):]
		}
	}
	return reason
}
