package cli

// This file has the helpers with which commands declare their flags. pflag holds the flags and prints their
// help, but the command line is read by flagparse.go.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// flagSet is a command's flags, with the rules about how they may be combined.
type flagSet struct {
	*pflag.FlagSet
	help, version bool
	rules         []func() error
}

// flagsOf builds a command's flags, and returns them with the action that reads their values.
func (a *app) flagsOf(cmd *command) (*flagSet, action) {
	flags := &flagSet{FlagSet: pflag.NewFlagSet(cmd.name, pflag.ContinueOnError)}
	flags.SortFlags = false
	run := func(ctx context.Context, args []string) error { return cmd.run(ctx, a, args) }
	if cmd.setup != nil {
		run = cmd.setup(a, flags)
	}
	if cmd.output != 0 {
		a.formatFlag(flags)
	}
	if cmd.output == withFormatAndTimes {
		flags.BoolVar(&a.absTime, "abs-time", false, "show times in RFC 3339")
	}
	flags.BoolVarP(&flags.help, "help", "h", false, "show this help")
	flags.BoolVar(&flags.version, "version", false, "show the client's version")
	flags.Lookup("version").Hidden = true
	return flags, run
}

// require adds a rule, which is checked once the command line has been parsed.
func (f *flagSet) require(rule func() error) { f.rules = append(f.rules, rule) }

// exclusive forbids giving both flags.
func (f *flagSet) exclusive(one, other string) {
	f.require(func() error {
		if f.Changed(one) && f.Changed(other) {
			return fmt.Errorf("cannot use %s and %s together", f.spelling(one), f.spelling(other))
		}
		return nil
	})
}

// needs forbids giving the flag one without the flag other.
func (f *flagSet) needs(one, other string) {
	f.require(func() error {
		if f.Changed(one) && !f.Changed(other) {
			return fmt.Errorf("cannot use %s without %s", f.spelling(one), f.spelling(other))
		}
		return nil
	})
}

// spelling returns a flag's shortest name with its dashes, for an error message.
func (f *flagSet) spelling(name string) string {
	short := f.Lookup(name).Shorthand
	if short != "" {
		return "-" + short
	}
	return "--" + name
}

// valueFlag declares a flag of any type. parse converts the flag's text, and the result is stored in *target.
func valueFlag[T any](f *flagSet, target *T, name, short, usage string, parse func(string) (T, error)) {
	f.FuncP(name, short, usage, func(text string) (err error) {
		*target, err = parse(text)
		return err
	})
}

// choicesKey is the annotation under which a flag lists the values that it allows, for shell completion.
const choicesKey = "choices"

// choiceFlag declares a flag that takes one of a few words.
func choiceFlag[T ~string](f *flagSet, target *T, name, usage string, choices ...T) {
	words := mapped(choices, func(choice T) string { return string(choice) })
	list := phrase.Join(words, "or")
	valueFlag(f, target, name, "", usage+": "+list, func(text string) (T, error) {
		if !slices.Contains(words, text) {
			return "", errors.New("it must be " + list)
		}
		return T(text), nil
	})
	f.Lookup(name).Annotations = map[string][]string{choicesKey: words}
}

func (a *app) formatFlag(flags *flagSet) {
	choiceFlag(flags, &a.format, "format", "print in this `FORMAT`", formatText, formatJSON, formatYAML)
}

func (f *flagSet) level(target *client.CheckLevel) {
	choiceFlag(f, target, "level", "only the checks of this `LEVEL`", client.LevelAlive, client.LevelReady)
}

func (f *flagSet) duration(name, usage string) *time.Duration {
	var duration time.Duration
	valueFlag(f, &duration, name, "", usage, func(text string) (time.Duration, error) {
		parsed, err := time.ParseDuration(text)
		if err != nil || parsed < 0 {
			return 0, errors.New(`it must be a duration of zero or more, such as "30s" or "1h30m"`)
		}
		return parsed, nil
	})
	return &duration
}

// owner declares --uid, --user, --gid and --group.
func (f *flagSet) owner(owner *client.Owner) {
	valueFlag(f, &owner.UserID, "uid", "", "the user, by `ID`", parseID[int])
	f.StringVar(&owner.User, "user", "", "the user, by `NAME`")
	valueFlag(f, &owner.GroupID, "gid", "", "the group, by `ID`", parseID[int])
	f.StringVar(&owner.Group, "group", "", "the group, by `NAME`")
}

func parseID[T int | uint32](text string) (*T, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return nil, errors.New("it must be a number from 0 to 4294967295")
	}
	return new(T(id)), nil
}

func (f *flagSet) permissions(target *client.Permissions, usage string) {
	valueFlag(f, target, "mode", "m", usage, func(text string) (client.Permissions, error) {
		bits, err := strconv.ParseUint(text, 8, 9)
		if err != nil {
			return "", errors.New("it must be octal, from 000 to 777")
		}
		return client.PermissionsOf(fs.FileMode(bits)), nil
	})
}
