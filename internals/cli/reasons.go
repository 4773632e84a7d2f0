package cli

// This file prints the reasons of the daemon's status. A reason is one thing that is not as the plan says.
// Reasons are the body of "pebble status", and on a terminal they also form a footer under other listings.

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
)

// subject returns the name that a reason is listed under: its service if it has one, and otherwise its own
// name.
func subject(r client.StatusReason) string { return cmp.Or(r.Service, r.Name) }

// causesFirst reorders reasons, which come worst first, for reading. The reasons of one subject are kept
// together. The daemon's own reasons lead, and a service comes after any other service that causes its
// trouble.
func causesFirst(reasons []client.StatusReason) (ordered []client.StatusReason) {
	bySubject := make(map[string][]client.StatusReason)
	for _, r := range reasons {
		bySubject[subject(r)] = append(bySubject[subject(r)], r)
	}
	var add func(name string)
	add = func(name string) {
		own := bySubject[name]
		delete(bySubject, name)
		for _, r := range own {
			add(r.Cause)
		}
		// A service that has failed or is not running explains why its checks fail, so its reason goes first.
		isRoot := func(r client.StatusReason) bool {
			return r.Kind == client.ReasonService && r.Status != client.StateStale && r.Status != client.StateStarting
		}
		ordered = append(ordered, filtered(own, isRoot)...)
		ordered = append(ordered, slices.DeleteFunc(own, isRoot)...)
	}
	for _, r := range reasons {
		if r.Kind == client.ReasonDaemon {
			add(subject(r))
		}
	}
	for _, r := range reasons {
		add(subject(r))
	}
	return ordered
}

// reasonText is a reason and its hint, escaped for a terminal. If withOutput is true, the service's last
// output is quoted between them.
func reasonText(r client.StatusReason, withOutput bool) string {
	text := escapeLines(strings.TrimRight(cmp.Or(r.Summary, r.Message), "\n"))
	if r.Next != "" {
		text += "; " + escapeLines(strings.TrimRight(r.Next, "\n"))
	}
	output := quote(strings.TrimRight(r.Output, "\n"))
	if withOutput && output != "" {
		text += "; its last output:\n" + output
	}
	return strings.TrimRight(text+"\n"+escapeLines(r.Hint), "\n")
}

// printReasons prints reasons beside their subjects. A terminal names each subject once. Piped, every
// reason repeats its subject, and has the service's last output whatever withOutput says.
func (a *app) printReasons(reasons []client.StatusReason, withOutput bool) {
	t := a.newTable()
	last := ""
	width := 0
	for _, r := range reasons {
		width = max(width, displayWidth(escape(subject(r))))
	}
	for _, r := range causesFirst(reasons) {
		name := escape(subject(r))
		switch {
		case t.width == 0:
			text := escapeLines(strings.TrimRight(strings.TrimRight(r.Message, "\n")+"\n"+r.Hint, "\n"))
			a.printf("%s  %s\n", pad(name, width), strings.ReplaceAll(text, "\n", pad("\n", width+3)))
		case name == last:
			t.add("", reasonText(r, withOutput))
		default:
			t.add(a.paint(string(r.Status), name), reasonText(r, withOutput))
			last = name
		}
	}
	t.print()
}

// footerReasons returns the reasons for a listing's footer, or nil if the listing is piped. It ignores
// errors, such as that of upstream Pebble's daemon, which has no status: the listing is still useful
// without a footer.
func (a *app) footerReasons(ctx context.Context) []client.StatusReason {
	if a.screenWidth() == 0 {
		return nil
	}
	status, _ := a.client.Status(ctx)
	return status.Reasons
}

// printFooter ends a listing with the reasons that keep accepts, and with all reasons about the daemon
// itself.
func (a *app) printFooter(reasons []client.StatusReason, keep func(client.StatusReason) bool) {
	reasons = slices.DeleteFunc(reasons, func(r client.StatusReason) bool {
		return r.Kind != client.ReasonDaemon && !keep(r)
	})
	if len(reasons) > 0 {
		a.println("\nNot as planned:")
		a.printReasons(reasons, false)
	}
}

// aboutServices returns a filter for the reasons that are listed under the named services, or under any
// service if none is named.
func aboutServices(services []string) func(client.StatusReason) bool {
	return func(r client.StatusReason) bool {
		isSelected := len(services) == 0 || slices.Contains(services, r.Service)
		return r.Service != "" && isSelected
	}
}
