package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/version"
)

// environment describes the variables that the program reads.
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

// printManPage prints the help as roff. It has no date, so that builds are
// reproducible.
func (a *app) printManPage() {
	a.printf(".TH PEBBLE 8 \"\" \"pebble %s\" \"System Administration\"\n", roff(version.String()))
	a.println(".SH NAME\npebble \\- supervise the services of a container")
	a.println(".SH SYNOPSIS\n.B pebble\nCOMMAND [FLAGS] [ARG...]")
	a.printf(".SH DESCRIPTION\n%s\n.SH COMMANDS\n", roff(about))
	for cmd := range a.commands {
		if cmd != &debugCommand {
			a.printManSection(cmd)
		}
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

// roff escapes text, so that none of it is read as markup.
func roff(text string) string {
	text = strings.ReplaceAll(text, `\`, `\e`)
	text = strings.ReplaceAll(text, "-", `\-`)
	text = strings.ReplaceAll(text, "'", `\(aq`)
	return strings.ReplaceAll("\n"+text, "\n.", "\n\\&.")[1:]
}
