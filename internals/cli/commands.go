package cli

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/agnivade/levenshtein"
)

// command is everything about one subcommand. Parsing, help, the man page and
// completion all read it.
type command struct {
	name string
	// usage shows the arguments, which number from minArgs to maxArgs.
	usage            string
	minArgs, maxArgs int
	// summary is one line. details and example are shown as they are written.
	summary, details, example string

	hidden bool // left out of listings
	local  bool // needs no client
	// passthrough ends the flags at the first argument.
	passthrough bool
	// completes says what each argument is. The last kind stands for the rest.
	completes []argKind

	// setup declares the flags, and returns the action that reads them.
	setup func(a *app, flags *flagSet) action
}

// action carries out a command whose flags have been parsed.
type action func(ctx context.Context, args []string) error

// many, as maxArgs, is no limit.
const many = math.MaxInt

// group is a heading in the help.
type group struct {
	title    string
	commands []*command
}

func groups() []group {
	return []group{
		{"Run", []*command{&runCommand, &enterCommand, &takeoverCommand}},
		{"Info", []*command{&statusCommand, &helpCommand, &versionCommand, &completionCommand, &debugCommand}},
		{"Plan", []*command{&addCommand, &planCommand, &replanCommand, &revertCommand, &layersCommand, &removeLayerCommand, &validateCommand}},
		{"Services", []*command{
			&servicesCommand, &logsCommand, &startCommand, &restartCommand, &reloadCommand, &signalCommand, &stopCommand,
			&historyCommand, &psCommand, &portsCommand, &autostartCommand,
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

// commands yields every command, hidden ones too.
func (a *app) commands(yield func(*command) bool) {
	for _, group := range a.groups {
		for _, cmd := range group.commands {
			if !yield(cmd) {
				return
			}
		}
	}
}

// find returns the command of that name, or an error that offers the nearest.
func (a *app) find(name string) (*command, error) {
	for cmd := range a.commands {
		if cmd.name == name {
			return cmd, nil
		}
	}
	hint, nearest := `see "pebble help"`, 3
	for cmd := range a.commands {
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), cmd.name); distance < nearest && !cmd.hidden {
			hint, nearest = fmt.Sprintf("did you mean %q?", cmd.name), distance
		}
	}
	return nil, fmt.Errorf("unknown command %q (%s)", name, hint)
}

// synopsis is the command's usage line.
func (cmd *command) synopsis() string {
	return strings.TrimSpace("pebble " + cmd.name + " [FLAGS] " + cmd.usage)
}
