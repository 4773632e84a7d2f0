package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
)

// subject is what a reason is listed under.
func subject(r client.StatusReason) string { return cmp.Or(r.Service, r.Name) }

// causesFirst takes reasons that are worst first, and gathers them by subject, each after its cause.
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
		// A service that fails, or is not running, is why its checks fail.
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
	if output := quote(strings.TrimRight(r.Output, "\n")); withOutput && output != "" {
		text += "; its last output:\n" + output
	}
	return strings.TrimRight(text+"\n"+escapeLines(r.Hint), "\n")
}

// printReasons names each subject once on a terminal, and on every reason when piped.
func (a *app) printReasons(reasons []client.StatusReason, withOutput bool) {
	t, last, width := a.newTable(), "", 0
	for _, r := range reasons {
		width = max(width, displayWidth(escape(subject(r))))
	}
	for _, r := range causesFirst(reasons) {
		switch name := escape(subject(r)); {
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

// footerReasons returns the status's reasons if a person is reading. A listing can do without them.
func (a *app) footerReasons(ctx context.Context) []client.StatusReason {
	if a.screenWidth() == 0 {
		return nil
	}
	status, _ := a.client.Status(ctx)
	return status.Reasons
}

// printFooter ends a listing with those of the reasons that it keeps, and the daemon's own.
func (a *app) printFooter(reasons []client.StatusReason, keep func(client.StatusReason) bool) {
	reasons = slices.DeleteFunc(reasons, func(r client.StatusReason) bool { return r.Kind != client.ReasonDaemon && !keep(r) })
	if len(reasons) > 0 {
		a.println("\nNot as planned:")
		a.printReasons(reasons, false)
	}
}

// aboutServices keeps the reasons under the named services, or under any.
func aboutServices(services []string) func(client.StatusReason) bool {
	return func(r client.StatusReason) bool {
		return r.Service != "" && (len(services) == 0 || slices.Contains(services, r.Service))
	}
}
