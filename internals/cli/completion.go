package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completionTimeout bounds the wait for a daemon that is there but does not
// answer. One that is absent is not waited for at all.
const completionTimeout = 500 * time.Millisecond

// The placeholders in a command's usage for things that the daemon can list.
const (
	serviceArg  = "SERVICE"
	checkArg    = "CHECK"
	layerArg    = "LABEL"
	identityArg = "NAME"
)

var completionCommand = command{
	name: "completion", usage: "bash|zsh|fish", minArgs: 1, maxArgs: 1, local: true,
	summary: "Print a shell's completion script",
	details: "Names of services, checks, layers and identities come from the running daemon.\nIn bash, the script needs the bash-completion package.",
	example: "source <(pebble completion bash)",
	run: func(_ context.Context, a *app, args []string) error {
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
	for _, cmd := range a.commands() {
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
			placeholders := cmd.placeholders()
			if len(placeholders) == 0 || len(args) >= cmd.maxArgs {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return a.candidates(ctx, cmd, placeholders[min(len(args), len(placeholders)-1)], args)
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
				return a.candidates(ctx, cmd, serviceArg, nil)
			})
		}
	})
	return sub, err
}

// candidates returns the words that fit an argument, less those already given.
func (a *app) candidates(ctx context.Context, cmd *command, placeholder string, given []string) ([]string, cobra.ShellCompDirective) {
	var words []string
	switch placeholder {
	case "FILE", "FILE|DIR", "LOCAL":
		return nil, cobra.ShellCompDirectiveDefault
	case "COMMAND": // for exec it is a program, of which we know nothing
		for _, other := range listed(a.commands()) {
			enterable := checkEnterCommand(other, false, false) == nil || other == &stopCommand
			if cmd == &helpCommand || cmd == &enterCommand && enterable {
				words = append(words, other.name)
			}
		}
	case "bash|zsh|fish", "stacks|profile", "heap|cpu":
		words = strings.Split(placeholder, "|")
	case "SIGNAL":
		words = []string{"HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM", "CONT", "STOP", "WINCH"}
	case serviceArg, checkArg, layerArg, identityArg:
		words = a.liveNames(ctx, placeholder)
	}
	// A name with a newline or a tab in it would be read as something else.
	words = slices.DeleteFunc(words, func(word string) bool { return slices.Contains(given, word) || escape(word) != word })
	return words, cobra.ShellCompDirectiveNoFileComp
}

// liveNames asks the daemon. A failure just leaves nothing to offer.
func (a *app) liveNames(ctx context.Context, kind string) (names []string) {
	c, err := a.connect(0)
	if err != nil {
		return nil
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	names, _ = namesOf(ctx, c, kind)
	return slices.Sorted(slices.Values(names))
}
