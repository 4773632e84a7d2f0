package cli

import (
	"context"
	"strings"
)

const about = `Pebble supervises the services of a container. What runs is what the plan
says, and where it is not, "pebble status" says so and why.`

var helpCommand = command{
	name: "help", usage: "[COMMAND]", maxArgs: 1, local: true,
	summary:   "Show help",
	example:   "pebble help replan",
	completes: []argKind{commandArg},
	setup: func(a *app, flags *flagSet) action {
		all := flags.Bool("all", false, "list every command with its summary")
		man := flags.Bool("man", false, "print a man page")
		flags.Lookup("man").Hidden = true
		flags.exclusive("all", "man")
		return func(_ context.Context, args []string) error {
			switch {
			case *man:
				a.printManPage()
			case len(args) == 0:
				a.printOverview(*all)
			default:
				cmd, err := a.find(args[0])
				if err != nil {
					return err
				}
				a.printHelp(cmd)
			}
			return nil
		}
	},
}

var debugCommand = command{
	name: "debug", hidden: true, local: true,
	summary: "Do nothing, as upstream's command of this name does",
	example: "pebble debug",
	setup: func(*app, *flagSet) action {
		return func(context.Context, []string) error { return nil }
	},
}

func (a *app) printOverview(withSummaries bool) {
	a.printf("%s\n\nUsage: pebble COMMAND [FLAGS] [ARG...]\n\n", about)
	for _, group := range a.groups {
		if withSummaries {
			a.printf("%s:\n", group.title)
			for cmd := range group.listed {
				a.printf("  %-18s %s\n", cmd.name, cmd.summary)
			}
			a.println("")
			continue
		}
		var names []string
		for cmd := range group.listed {
			names = append(names, cmd.name)
		}
		const indent = "              "
		lines := wrap(strings.Join(names, ", "), 80-len(indent))
		a.printf("%12s: %s\n", group.title, strings.Join(lines, "\n"+indent))
	}
	if !withSummaries {
		a.println("\nRun \"pebble help --all\" for a summary of each command.")
	}
	a.println(`Run "pebble help COMMAND" for its flags and an example.`)
}

// listed yields the commands that are not hidden.
func (g group) listed(yield func(*command) bool) {
	for _, cmd := range g.commands {
		if !cmd.hidden && !yield(cmd) {
			return
		}
	}
}

func (a *app) printHelp(cmd *command) {
	a.printf("Usage: %s\n\n%s.\n", cmd.synopsis(), cmd.summary)
	if cmd.details != "" {
		a.printf("\n%s\n", cmd.details)
	}
	flags, _ := a.flagsOf(cmd)
	a.printf("\nFlags:\n%s", flags.FlagUsagesWrapped(lineWidth(a.stdout)))
	a.printf("\nExample:\n  %s\n", strings.ReplaceAll(cmd.example, "\n", "\n  "))
}
