package cli

// This file has the commands about health checks. The daemon of Canonical's Pebble (upstream) sends
// fewer fields for a check than ours, so several functions here fall back to what upstream does send.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// checkData is a check as --format prints it. The API leaves "failures" out when it is 0, but the CLI
// always prints it. The fields before Failures repeat those of CheckInfo only to keep the keys in order.
type checkData struct {
	Name      string             `json:"name"`
	Level     client.CheckLevel  `json:"level,omitempty"`
	Startup   client.Startup     `json:"startup"`
	Status    client.CheckStatus `json:"status"`
	Successes *int               `json:"successes,omitempty"`
	Failures  int                `json:"failures"`
	client.CheckInfo
	Error string `json:"error,omitempty"`
	Logs  string `json:"logs,omitempty"`
}

func newCheckData(c client.CheckInfo) checkData {
	return checkData{
		Name: c.Name, Level: c.Level, Startup: c.Startup, Status: c.Status,
		Successes: c.Successes, Failures: c.Failures, CheckInfo: c,
	}
}

var checksCommand = command{
	name: "checks", usage: "[CHECK...]", maxArgs: many, output: withFormat,
	summary: "List health checks and their states",
	details: `On a terminal, a check that fails has its counts, what comes next and its error
under its row. Piped, Failures counts towards the action that Next names, and
Change has the error. Restarts counts those that the check has caused.`,
	example: "pebble checks --level ready",
	setup: func(a *app, flags *flagSet) action {
		var filter client.CheckFilter
		flags.level(&filter.Level)
		return func(ctx context.Context, names []string) error {
			filter.Names = names
			checks, err := a.client.Checks(ctx, filter)
			if err == nil && !allFound(names, len(checks)) {
				a.reportUnknown(ctx, checkArg, names)
			}
			switch {
			case err != nil:
				return err
			case a.format != formatText:
				byName := make(map[string]checkData, len(checks))
				for _, check := range checks {
					byName[check.Name] = newCheckData(check)
				}
				return a.printData(map[string]any{"checks": byName})
			case len(checks) == 0 && len(names) == 0 && filter.Level == "":
				a.printStderr("Plan has no health checks.")
			case len(checks) == 0:
				a.printStderr("No matching health checks.")
			case a.screenWidth() > 0:
				a.showChecks(ctx, checks)
			default:
				a.printChecks(ctx, checks)
			}
			return nil
		}
	},
}

// printChecks is the listing for a pipe: one line for each check, with upstream's columns first.
func (a *app) printChecks(ctx context.Context, checks []client.CheckInfo) {
	t := a.newTable("Check", "Level", "Startup", "Status", "Successes", "Failures", "Change", "Restarts", "Next")
	for _, c := range checks {
		var successes, failures string
		if c.Status != client.CheckInactive {
			successes = cmp.Or(optional(c.Successes), "?")
			failures = fmt.Sprintf("%d/%d", c.Failures, c.Threshold)
		}
		change := c.ChangeID
		problem := a.checkError(ctx, c)
		if problem != "" {
			change += " (" + shortenError(escape(problem), c) + ")"
		}
		t.row(c.Name, string(c.Level), string(c.Startup), string(c.Status), successes, failures, change,
			optional(c.Restarts), c.Next)
	}
	t.print()
}

// showChecks is the listing for a terminal. It explains a failing check under its row, and ends with the
// troubles of the services that name a failing or starting check in "on-check-failure" or "ready".
func (a *app) showChecks(ctx context.Context, checks []client.CheckInfo) {
	t := a.newTable("Check", "Level", "Startup", "Status", "Successes", "Restarts", "Change")
	var waitedFor []string
	for _, c := range checks {
		t.row(c.Name, string(c.Level), string(c.Startup), checkStatus(c), optional(c.Successes),
			optional(c.Restarts), c.ChangeID)
		problem := a.checkError(ctx, c)
		if c.Starting {
			problem = c.LastError
		}
		t.under(checkOutlook(c), checkErrorText(c, problem))
		if problem != "" || c.Starting {
			waitedFor = append(waitedFor, c.Services...)
		}
	}
	t.print()
	a.printFooter(a.footerReasons(ctx), func(r client.StatusReason) bool {
		return r.Kind == client.ReasonService && slices.Contains(waitedFor, r.Service)
	})
}

// checkStatus is a check's status as a terminal shows it. A check that is up shows as "starting" while its
// failures do not count yet. A check that is down shows as "down" until it passes.
func checkStatus(c client.CheckInfo) string {
	if c.Starting && c.Status == client.CheckUp {
		return "starting"
	}
	return string(c.Status)
}

// checkOutlook says what a check's counts mean. An upstream daemon sends no outlook, so a simple one is
// made from its counts.
func checkOutlook(c client.CheckInfo) string {
	switch {
	case c.Outlook != "" || !isFailing(c):
		return escape(c.Outlook)
	case c.Status == client.CheckDown:
		return "down for " + phrase.Count(c.Failures, "probe", "probes")
	}
	return fmt.Sprintf("%d of %d failures", c.Failures, c.Threshold)
}

// checkErrorText is a check's error as a terminal shows it, or "" if problem is. The daemon's concise
// wording is preferred to problem, but an upstream daemon has none. Any lines after the first are an HTTP
// reply or a command's output, so they are quoted.
func checkErrorText(c client.CheckInfo, problem string) string {
	if problem == "" {
		return ""
	}
	first, rest, _ := strings.Cut(cmp.Or(c.ErrorSummary, problem), "\n")
	return strings.TrimRight(escapeLines(first)+"\n"+quote(rest), "\n")
}

// isFailing reports whether a running check is down, or its last probe failed. Failures alone does not
// tell, because a restart of the service sets it back to zero.
func isFailing(c client.CheckInfo) bool {
	if c.ChangeID == "" {
		return false
	}
	hasConsecutive := c.ConsecutiveFailures != nil && *c.ConsecutiveFailures > 0
	return c.Status == client.CheckDown || c.Failures > 0 || hasConsecutive
}

// checkError returns the full text of a failing check's last error, or "" if the check is not failing.
func (a *app) checkError(ctx context.Context, c client.CheckInfo) string {
	if !isFailing(c) {
		return ""
	}
	if c.LastError != "" {
		return c.LastError
	}
	// An upstream daemon gives the error only in the log of the check's task, as "TIME LEVEL TEXT".
	log, err := a.checkLog(ctx, c)
	if err != nil {
		return "ERROR: " + err.Error()
	}
	if len(log) == 0 {
		return ""
	}
	timeLevelText := strings.SplitN(log[len(log)-1], " ", 3)
	return timeLevelText[len(timeLevelText)-1]
}

// checkLog returns the log of a check's running change, which is the daemon's record of the check's probes
// since it last went up or down. A check that has just gone down has a new change with an empty log, so
// checkLog then returns the log of the previous change.
func (a *app) checkLog(ctx context.Context, c client.CheckInfo) ([]string, error) {
	for _, id := range []string{c.ChangeID, c.PrevChangeID} {
		if id == "" {
			continue
		}
		change, err := a.client.Change(ctx, id)
		if err != nil {
			return nil, err
		}
		if len(change.Tasks) > 0 && len(change.Tasks[0].Log) > 0 {
			return change.Tasks[0].Log, nil
		}
	}
	return nil, nil
}

// shortenError cuts a check's error to fit a cell of the piped listing. An error with a diagnosis gets more
// room, because its most useful part, the port that the service does listen on, comes last.
func shortenError(problem string, c client.CheckInfo) string {
	limit := 70
	if c.Diagnosis != "" {
		limit = 200
	}
	if len(problem) <= limit {
		return problem
	}
	more := fmt.Sprintf(`... run "pebble tasks %s" for more`, c.ChangeID)
	return firstBytes(problem, limit-len(more)) + more
}

var checkCommand = command{
	name: "check", usage: "CHECK", minArgs: 1, maxArgs: 1, output: withFormat,
	summary: "Show one health check in full",
	details: "The exit code is 0 even if the check is failing: use \"pebble health\" to test.",
	example: "pebble check up --refresh",
	setup: func(a *app, flags *flagSet) action {
		refresh := flags.Bool("refresh", false, "probe first")
		return func(ctx context.Context, args []string) error {
			result, err := a.findCheck(ctx, args[0], *refresh)
			if err != nil {
				return err
			}
			data := newCheckData(result.Info)
			data.Error = result.Error
			if isFailing(result.Info) {
				log, err := a.checkLog(ctx, result.Info)
				if err != nil {
					return fmt.Errorf("cannot get the log of check %q: %w", args[0], err)
				}
				for _, entry := range log {
					data.Logs += entry + "\n"
				}
			}
			return a.printData(data)
		}
	},
}

// findCheck returns the named check. With refresh, it has the daemon probe the check first.
func (a *app) findCheck(ctx context.Context, name string, refresh bool) (client.RefreshResult, error) {
	if refresh {
		return a.client.RefreshCheck(ctx, name)
	}
	checks, err := a.client.Checks(ctx, client.CheckFilter{Names: []string{name}})
	if err != nil {
		return client.RefreshResult{}, err
	}
	for _, check := range checks {
		if check.Name == name {
			return client.RefreshResult{Info: check}, nil
		}
	}
	a.reportUnknown(ctx, checkArg, []string{name})
	return client.RefreshResult{}, fmt.Errorf("cannot find check %q", name)
}

var startChecksCommand = command{
	name: "start-checks", usage: "CHECK...", minArgs: 1, maxArgs: many,
	summary: "Start health checks",
	example: "pebble start-checks up",
	setup:   func(a *app, _ *flagSet) action { return a.changeChecks((*client.Client).StartChecks, "started") },
}

var stopChecksCommand = command{
	name: "stop-checks", usage: "CHECK...", minArgs: 1, maxArgs: many,
	summary: "Stop health checks",
	details: "The next replan starts those that are enabled again.",
	example: "pebble stop-checks up",
	setup:   func(a *app, _ *flagSet) action { return a.changeChecks((*client.Client).StopChecks, "stopped") },
}

// changeChecks returns the action of start-checks or stop-checks. done is the verb for its message, such as
// "started".
func (a *app) changeChecks(
	change func(*client.Client, context.Context, ...string) ([]string, error), done string,
) action {
	return func(ctx context.Context, names []string) error {
		changed, err := change(a.client, ctx, names...)
		switch {
		case err != nil:
			return err
		case len(changed) == 0:
			a.printf("Checks already %s.\n", done)
		default:
			a.printf("Checks %s: %s\n", done, escape(strings.Join(changed, ", ")))
		}
		return nil
	}
}

var healthCommand = command{
	name: "health", usage: "[CHECK...]", maxArgs: many, output: withFormat,
	summary: "Say whether any health check is down",
	details: `This prints "healthy" and exits 0, or "unhealthy" and exits 1. As JSON or YAML
it exits 0 either way. The level "ready" takes in the "alive" checks too.`,
	example: "pebble health --level alive",
	setup: func(a *app, flags *flagSet) action {
		var filter client.CheckFilter
		flags.level(&filter.Level)
		return func(ctx context.Context, names []string) error {
			filter.Names = names
			healthy, err := a.client.Healthy(ctx, filter)
			if err == nil {
				a.reportUnknown(ctx, checkArg, names)
			}
			switch {
			case err != nil:
				return err
			case a.format != formatText:
				return a.printData(client.Health{Healthy: healthy})
			case !healthy:
				a.println("unhealthy")
				return exitCode(1)
			}
			a.println("healthy")
			return nil
		}
	},
}
