package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

var psCommand = command{
	name: "ps", usage: "[SERVICE...]", maxArgs: many, output: withFormat,
	summary: "List the processes of services, with their memory and CPU",
	details: `Memory is a process's share of the pages that it uses, so the column can be
summed. A stray belongs to no service. Only admins see arguments.`,
	example: "pebble ps web",
	run: func(ctx context.Context, a *app, services []string) error {
		processes, err := a.client.Processes(ctx, services...)
		if err != nil {
			return err
		}
		a.reportUnknown(ctx, serviceArg, services)
		if a.format == formatText {
			defer a.printFooter(a.footerReasons(ctx), aboutServices(services))
		}
		return printList(a, "processes", processes, "No processes.", func() { a.printProcesses(processes) })
	},
}

func (a *app) printProcesses(processes []client.ProcessInfo) {
	if a.screenWidth() > 0 {
		t := a.newTable("Service", "PID", "State", "Memory", "CPU", "Command")
		walkTree(processes, func(p client.ProcessInfo, cells []string) {
			t.row(append([]string{cmp.Or(phrase.Copy(p.Service, p.Replica), "(stray)")}, cells...)...)
		})
		t.print()
		return
	}
	t := a.newTable("Service", "PID", "Parent", "Name", "State", "Memory", "CPU", "Arguments")
	for _, p := range processes {
		t.row(phrase.Copy(p.Service, p.Replica), strconv.Itoa(p.PID), strconv.Itoa(p.Parent), p.Name, p.State,
			memorySize(p.MemoryBytes), cpuTime(p.CPUSeconds), strings.Join(p.Args, " "))
	}
	t.print()
}

// walkTree visits each process after its parent. It passes the cells PID, State, Memory, CPU and Command,
// with the command indented to show the process's depth in the tree.
func walkTree(processes []client.ProcessInfo, visit func(p client.ProcessInfo, cells []string)) {
	// Processes below this depth are indented no further.
	const deepest = 6
	children := make(map[int][]client.ProcessInfo)
	listed := make(map[int]bool)
	for _, p := range processes {
		children[p.Parent] = append(children[p.Parent], p)
		listed[p.PID] = true
	}
	var walk func(level []client.ProcessInfo, depth int)
	walk = func(level []client.ProcessInfo, depth int) {
		for _, p := range level {
			command := cmp.Or(strings.Join(p.Args, " "), p.Name)
			if depth > 0 {
				command = strings.Repeat("  ", min(depth, deepest)-1) + "└ " + command
			}
			visit(p, []string{
				strconv.Itoa(p.PID), p.State, memorySize(p.MemoryBytes), cpuTime(p.CPUSeconds), command,
			})
			walk(children[p.PID], depth+1)
		}
	}
	walk(filtered(processes, func(p client.ProcessInfo) bool { return !listed[p.Parent] }), 0)
}

// memorySize formats a size in MiB or GiB, the units in which a container's memory limit is usually given.
func memorySize(bytes int64) string {
	if bytes >= 1<<30 {
		return fmt.Sprintf("%.2fGiB", float64(bytes)/(1<<30))
	}
	return fmt.Sprintf("%.1fMiB", float64(bytes)/(1<<20))
}

func cpuTime(seconds float64) string {
	if seconds < 60 {
		return fmt.Sprintf("%.2fs", seconds)
	}
	return (time.Duration(seconds) * time.Second).String()
}
