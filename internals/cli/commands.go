package cli

// This file defines what a command is, lists the commands, and turns a command line into an invocation of
// one.

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/agnivade/levenshtein"
)

// command describes one subcommand. Parsing, help, the man page and completion are all derived from it.
type command struct {
	name string
	// usage shows the arguments, of which there must be from minArgs to maxArgs. Its placeholders, such as
	// SERVICE, decide what shell completion offers.
	usage            string
	minArgs, maxArgs int
	// summary is one line. details and example are shown as they are written.
	summary, details, example string

	// hidden leaves the command out of the help's listings.
	hidden bool
	// local is true if the command needs no client for a running daemon.
	local bool
	// passthrough ends the flags at the first argument, so that later words reach another program
	// unchanged.
	passthrough bool
	output      outputFlags

	// A command sets exactly one of run and setup. run is for a command with no flags of its own. setup
	// declares the command's flags, and returns the action that reads them.
	run   func(ctx context.Context, a *app, args []string) error
	setup func(a *app, flags *flagSet) action
}

// outputFlags says which of the shared flags about output a command takes.
type outputFlags int

const (
	// withFormat gives the command --format.
	withFormat outputFlags = iota + 1
	// withFormatAndTimes gives the command --format and --abs-time.
	withFormatAndTimes
)

// action carries out a command whose flags have been parsed.
type action func(ctx context.Context, args []string) error

// many is the maxArgs of a command that takes any number of arguments.
const many = math.MaxInt

// group is a heading in the help, with the commands under it.
type group struct {
	title    string
	commands []*command
}

func groups() []group {
	return []group{
		{"Run", []*command{&runCommand, &enterCommand, &takeoverCommand}},
		{"Info", []*command{&statusCommand, &helpCommand, &versionCommand, &completionCommand, &debugCommand}},
		{"Plan", []*command{
			&addCommand, &planCommand, &replanCommand, &revertCommand, &layersCommand, &removeLayerCommand,
			&validateCommand,
		}},
		{"Services", []*command{
			&servicesCommand, &logsCommand, &startCommand, &restartCommand, &reloadCommand, &signalCommand,
			&stopCommand, &historyCommand, &psCommand, &portsCommand, &autostartCommand,
		}},
		{"Checks", []*command{&checksCommand, &checkCommand, &startChecksCommand, &stopChecksCommand, &healthCommand}},
		{"Files", []*command{&pushCommand, &pullCommand, &lsCommand, &mkdirCommand, &rmCommand, &execCommand}},
		{"Changes", []*command{&changesCommand, &tasksCommand}},
		{"Notices", []*command{&warningsCommand, &okayCommand, &noticesCommand, &noticeCommand, &notifyCommand}},
		{"Identities", []*command{
			&identitiesCommand, &identityCommand, &addIdentitiesCommand, &updateIdentitiesCommand,
			&removeIdentitiesCommand, &openPairingCommand, &pairCommand,
		}},
	}
}

// commands returns every command, hidden ones too.
func (a *app) commands() (all []*command) {
	for _, group := range a.groups {
		all = append(all, group.commands...)
	}
	return all
}

// listed returns the commands that are not hidden.
func listed(commands []*command) []*command {
	return filtered(commands, func(cmd *command) bool { return !cmd.hidden })
}

// find returns the command with the given name. If there is none, its error suggests a command with a
// similar name.
func (a *app) find(name string) (*command, error) {
	for _, cmd := range a.commands() {
		if cmd.name == name {
			return cmd, nil
		}
	}
	hint := `see "pebble help"`
	// A command is suggested only if it is fewer than this many edits away.
	shortest := 3
	for _, cmd := range listed(a.commands()) {
		distance := levenshtein.ComputeDistance(strings.ToLower(name), cmd.name)
		if distance < shortest {
			hint = fmt.Sprintf("did you mean %q?", cmd.name)
			shortest = distance
		}
	}
	return nil, fmt.Errorf("unknown command %q (%s)", name, hint)
}

// synopsis is the command's usage line.
func (cmd *command) synopsis() string {
	return strings.TrimSpace("pebble " + cmd.name + " [FLAGS] " + cmd.usage)
}

// placeholders returns the words of the command's usage, without brackets and dots. The last word also
// stands for any later arguments.
func (cmd *command) placeholders() []string {
	return strings.FieldsFunc(cmd.usage, func(r rune) bool { return strings.ContainsRune(" [].", r) })
}

// invocation is a command line that has been checked, and is ready to run.
type invocation struct {
	*command
	action action
	args   []string
}

// parse finds the command and reads its flags. It changes nothing outside the process, so a usage error is
// always reported before the command has had any effect.
func (a *app) parse(words []string) (invocation, error) {
	switch {
	case len(words) == 0:
		return a.parse([]string{"help"})
	case words[0] == "-h", words[0] == "--help":
		return a.parse(append([]string{"help"}, words[1:min(2, len(words))]...))
	case words[0] == "--version":
		return a.parse([]string{"version", "--client"})
	case looksLikeFlag(words[0]):
		return invocation{}, fmt.Errorf("unknown flag %q (flags go after the command's name)", words[0])
	}
	cmd, err := a.find(words[0])
	if err != nil {
		return invocation{}, err
	}

	flags, run := a.flagsOf(cmd)
	err = flags.parse(words[1:], cmd.passthrough)
	switch {
	case flags.help:
		return a.parse([]string{"help", cmd.name})
	case flags.version:
		return a.parse([]string{"version", "--client"})
	case err != nil:
		return invocation{}, err
	}

	args := flags.Args()
	switch {
	case len(args) < cmd.minArgs:
		return invocation{}, fmt.Errorf("missing argument (usage: %s)", cmd.synopsis())
	case len(args) > cmd.maxArgs:
		extra := args[cmd.maxArgs]
		return invocation{}, fmt.Errorf("too many arguments: %q is not expected (usage: %s)", extra, cmd.synopsis())
	}
	for _, rule := range flags.rules {
		if err := rule(); err != nil {
			return invocation{}, err
		}
	}
	return invocation{cmd, run, args}, nil
}
