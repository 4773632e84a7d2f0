package cli

// This file is shell completion, and the only user of cobra. cobra generates each shell's script. The
// script calls this program back with a hidden command, and cobra answers that from a tree that is built
// from our commands.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completionTimeout bounds the wait for a daemon that is running but does not answer. If no daemon is
// running, completion does not wait at all.
const completionTimeout = 500 * time.Millisecond

// These are the placeholders, in a command's usage, for the things whose names the daemon can list.
const (
	serviceArg  = "SERVICE"
	checkArg    = "CHECK"
	layerArg    = "LABEL"
	identityArg = "NAME"
)

var completionCommand = command{
	name: "completion", usage: "bash|zsh|fish", minArgs: 1, maxArgs: 1, local: true,
	summary: "Print a shell's completion script",
	details: "Names of services, checks, layers and identities come from the running daemon.\n" +
		"In bash, the script needs the bash-completion package.",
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

// isCompletionRequest reports whether word is the hidden command that the completion scripts call.
func isCompletionRequest(word string) bool {
	return word == cobra.ShellCompRequestCmd || word == cobra.ShellCompNoDescRequestCmd
}

// complete answers a request from a completion script. To do so it builds the flags of every command.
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

// completer returns a cobra command that completes the flags and arguments of cmd.
func (a *app) completer(ctx context.Context, cmd *command) (sub *cobra.Command, err error) {
	sub = &cobra.Command{
		Use: cmd.name, Short: cmd.summary, Hidden: cmd.hidden,
		// cobra offers only commands that have a Run function.
		Run: func(*cobra.Command, []string) {},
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
		choices := flag.Annotations[choicesKey]
		switch {
		case err != nil:
		case choices != nil:
			offerChoices := cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
			err = sub.RegisterFlagCompletionFunc(flag.Name, offerChoices)
		case flag.Name == "context", flag.Name == "args":
			offerServices := func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
				return a.candidates(ctx, cmd, serviceArg, nil)
			}
			err = sub.RegisterFlagCompletionFunc(flag.Name, offerServices)
		}
	})
	return sub, err
}

// candidates returns the words that fit a placeholder, without those that the command line already has.
func (a *app) candidates(
	ctx context.Context, cmd *command, placeholder string, given []string,
) ([]string, cobra.ShellCompDirective) {
	var words []string
	switch placeholder {
	case "FILE", "FILE|DIR", "LOCAL":
		return nil, cobra.ShellCompDirectiveDefault
	case "COMMAND":
		// Nothing is offered for exec, whose COMMAND is a program on the daemon's machine.
		for _, other := range listed(a.commands()) {
			enterable := checkEnterCommand(other, false, false) == nil || other == &stopCommand
			fitsEnter := cmd == &enterCommand && enterable
			if cmd == &helpCommand || fitsEnter {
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
	words = slices.DeleteFunc(words, func(word string) bool {
		// The script would misread a name with a newline or a tab, which separate the words and their descriptions.
		return slices.Contains(given, word) || escape(word) != word
	})
	return words, cobra.ShellCompDirectiveNoFileComp
}

// liveNames asks the daemon for the names that fit a placeholder. After any failure it returns no names.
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
