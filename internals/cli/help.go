package cli

// This file prints the help and the man page.

import (
	"context"
	"strings"

	"github.com/spf13/pflag"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/version"
)

const about = `Pebble supervises the services of a container. What runs is what the plan
says, and where it is not, "pebble status" says so and why.`

var helpCommand = command{
	name: "help", usage: "[COMMAND]", maxArgs: 1, local: true,
	summary: "Show help",
	example: "pebble help replan",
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

func (a *app) printOverview(withSummaries bool) {
	a.printf("%s\n\nUsage: pebble COMMAND [FLAGS] [ARG...]\n\n", about)
	for _, group := range a.groups {
		if withSummaries {
			a.printf("%s:\n", group.title)
			for _, cmd := range listed(group.commands) {
				a.printf("  %-18s %s\n", cmd.name, cmd.summary)
			}
			a.println("")
			continue
		}
		names := mapped(listed(group.commands), func(cmd *command) string { return cmd.name })
		const indent = "              "
		lines := wrap(strings.Join(names, ", "), 80-len(indent))
		a.printf("%12s: %s\n", group.title, strings.Join(lines, "\n"+indent))
	}
	if !withSummaries {
		a.println("\nRun \"pebble help --all\" for a summary of each command.")
	}
	a.println(`Run "pebble help COMMAND" for its flags and an example.`)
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

// environment describes the variables that the program reads, for the man page.
var environment = []struct{ name, meaning string }{
	{"PEBBLE", "The daemon's directory, by default " + client.DefaultDir + "."},
	{"PEBBLE_SOCKET", "The daemon's socket, by default $PEBBLE/.pebble.socket."},
	{"PEBBLE_BASEURL", "An HTTP or HTTPS address that the client uses in place of the socket."},
	{"PEBBLE_FINGERPRINT", "The fingerprint that the daemon must have, over HTTPS."},
	{"PEBBLE_CLIENT_CERT", "A PEM file with the client's certificate, for HTTPS."},
	{"PEBBLE_CLIENT_KEY", "A PEM file with its key, if that is not in the same file."},
	{"PEBBLE_COPY_ONCE", "A directory that the daemon copies into $PEBBLE, if that is empty or missing."},
	{"PEBBLE_PERSIST", `If "never", the daemon keeps no state on disk.`},
	{"PEBBLE_LOG_FORMAT", "The default of --log-format."},
	{"PEBBLE_VERBOSE", `If "1", the same as --verbose.`},
	{"PEBBLE_DEBUG", `If "1", DEBUG lines are logged.`},
	{"NO_COLOR", "If set, nothing is coloured."},
}

// printManPage prints the help as roff, the markup of man pages. The page has no date, so that builds are
// reproducible.
func (a *app) printManPage() {
	a.printf(".TH PEBBLE 8 \"\" \"pebble %s\" \"System Administration\"\n", roff(version.String()))
	a.println(".SH NAME\npebble \\- supervise the services of a container")
	a.println(".SH SYNOPSIS\n.B pebble\nCOMMAND [FLAGS] [ARG...]")
	a.printf(".SH DESCRIPTION\n%s\n.SH COMMANDS\n", roff(about))
	for _, cmd := range a.commands() {
		a.printManSection(cmd)
	}
	a.println(".SH ENVIRONMENT")
	for _, variable := range environment {
		a.printf(".TP\n.B %s\n%s\n", variable.name, roff(variable.meaning))
	}
}

func (a *app) printManSection(cmd *command) {
	a.printf(".SS %s\n.B %s\n.PP\n%s.\n", roff(cmd.name), roff(cmd.synopsis()), roff(cmd.summary))
	if cmd.details != "" {
		a.printf(".PP\n.nf\n%s\n.fi\n", roff(cmd.details))
	}
	flags, _ := a.flagsOf(cmd)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		placeholder, usage := pflag.UnquoteUsage(flag)
		names := strings.TrimSpace("--" + flag.Name + " " + placeholder)
		if flag.Shorthand != "" {
			names = "-" + flag.Shorthand + ", " + names
		}
		a.printf(".TP\n.B %s\n%s\n", roff(names), roff(usage))
	})
	a.printf(".PP\nExample:\n.RS\n.nf\n%s\n.fi\n.RE\n", roff(cmd.example))
}

// roff escapes text for a man page, so that none of it is read as markup.
func roff(text string) string {
	text = strings.ReplaceAll(text, `\`, `\e`)
	text = strings.ReplaceAll(text, "-", `\-`)
	text = strings.ReplaceAll(text, "'", `\(aq`)
	return strings.ReplaceAll("\n"+text, "\n.", "\n\\&.")[1:]
}
