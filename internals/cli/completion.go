package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pebble/pebble/client"
)

// completionTimeout bounds the wait for a daemon that is there but does not
// answer. One that is absent is not waited for at all.
const completionTimeout = 500 * time.Millisecond

// argKind says what to offer for an argument.
type argKind int

const (
	freeArg argKind = iota
	localFileArg
	commandArg
	entryArg
	shellArg
	signalArg
	serviceArg
	checkArg
	layerArg
	identityArg
)

var completionCommand = command{
	name: "completion", usage: "bash|zsh|fish", minArgs: 1, maxArgs: 1, local: true,
	summary:   "Print a shell's completion script",
	details:   "Names of services, checks, layers and identities come from the running daemon.\nIn bash, the script needs the bash-completion package.",
	example:   "source <(pebble completion bash)",
	completes: []argKind{shellArg},
	setup: func(a *app, _ *flagSet) action {
		return func(_ context.Context, args []string) error {
			root := &cobra.Command{Use: "pebble"}
			switch args[0] {
			case "bash":
				return root.GenBashCompletionV2(a.out, true)
			case "zsh":
				return root.GenZshCompletion(a.out)
			case "fish":
				return root.GenFishCompletion(a.out, true)
			}
			return fmt.Errorf("cannot complete for %q: the shell must be bash, zsh or fish", args[0])
		}
	},
}

// isCompletionRequest recognises the hidden command that the scripts call.
func isCompletionRequest(word string) bool {
	return word == cobra.ShellCompRequestCmd || word == cobra.ShellCompNoDescRequestCmd
}

// complete answers a completion script. Only this needs every command's flags.
func (a *app) complete(ctx context.Context, args []string) error {
	root := &cobra.Command{Use: "pebble", SilenceErrors: true, SilenceUsage: true}
	root.CompletionOptions.DisableDefaultCmd = true
	for cmd := range a.commands {
		sub, err := a.completer(ctx, cmd)
		if err != nil {
			return err
		}
		if cmd == &helpCommand {
			root.SetHelpCommand(sub)
		} else {
			root.AddCommand(sub)
		}
	}
	root.SetArgs(args)
	root.SetOut(a.out)
	root.SetErr(a.stderr)
	return root.Execute()
}

func (a *app) completer(ctx context.Context, cmd *command) (sub *cobra.Command, err error) {
	sub = &cobra.Command{
		Use: cmd.name, Short: cmd.summary, Hidden: cmd.hidden,
		Run: func(*cobra.Command, []string) {}, // cobra offers only what it could run
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(cmd.completes) == 0 || len(args) >= cmd.maxArgs {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return a.candidates(ctx, cmd.completes[min(len(args), len(cmd.completes)-1)], args)
		},
	}
	flags, _ := a.flagsOf(cmd)
	sub.Flags().AddFlagSet(flags.FlagSet)
	sub.Flags().SetInterspersed(!cmd.passthrough)
	flags.VisitAll(func(flag *pflag.Flag) {
		_, flag.Usage = pflag.UnquoteUsage(flag)
		switch choices := flag.Annotations[choicesKey]; {
		case err != nil:
		case choices != nil:
			err = sub.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
		case flag.Name == "context", flag.Name == "args":
			err = sub.RegisterFlagCompletionFunc(flag.Name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
				return a.candidates(ctx, serviceArg, nil)
			})
		}
	})
	return sub, err
}

// candidates returns the words that fit an argument, less those already given.
func (a *app) candidates(ctx context.Context, kind argKind, given []string) ([]string, cobra.ShellCompDirective) {
	var words []string
	switch kind {
	case freeArg:
	case localFileArg:
		return nil, cobra.ShellCompDirectiveDefault
	case commandArg, entryArg:
		for cmd := range a.commands {
			enterable := checkEnterCommand(cmd, false, false) == nil || cmd == &stopCommand
			if !cmd.hidden && (kind == commandArg || enterable) {
				words = append(words, cmd.name)
			}
		}
	case shellArg:
		words = []string{"bash", "zsh", "fish"}
	case signalArg:
		words = []string{"HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP", "WINCH"}
	default:
		words = a.liveNames(ctx, kind)
	}
	// A name with a newline or a tab in it would be read as something else.
	words = slices.DeleteFunc(words, func(word string) bool { return slices.Contains(given, word) || escape(word) != word })
	return words, cobra.ShellCompDirectiveNoFileComp
}

// liveNames asks the daemon. A failure just leaves nothing to offer.
func (a *app) liveNames(ctx context.Context, kind argKind) (names []string) {
	c, err := a.connect(0)
	if err != nil {
		return nil
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	names, _ = namesOf(ctx, c, kind)
	return names
}

// namesOf lists the daemon's things of one kind.
func namesOf(ctx context.Context, c *client.Client, kind argKind) (names []string, err error) {
	switch kind {
	case serviceArg:
		var services []client.ServiceInfo
		services, err = c.Services(ctx)
		for _, service := range services {
			names = append(names, service.Name)
		}
	case checkArg:
		var checks []client.CheckInfo
		checks, err = c.Checks(ctx, client.CheckFilter{})
		for _, check := range checks {
			names = append(names, check.Name)
		}
	case layerArg:
		layers, _ := c.Layers(ctx)
		for _, layer := range layers {
			names = append(names, layer.Label)
		}
	case identityArg:
		identities, _ := c.Identities(ctx)
		for name := range identities {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}
