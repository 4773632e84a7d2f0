package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// flagSet is a command's flags, and the rules between them.
type flagSet struct {
	*pflag.FlagSet
	help, version bool
	rules         []func() error
}

// flagsOf builds a command's flags, and the action that is bound to them.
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

// require adds a rule that the parsed command line must keep.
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

// needs forbids giving one flag without the other.
func (f *flagSet) needs(one, other string) {
	f.require(func() error {
		if f.Changed(one) && !f.Changed(other) {
			return fmt.Errorf("cannot use %s without %s", f.spelling(one), f.spelling(other))
		}
		return nil
	})
}

// spelling is a flag's shortest name.
func (f *flagSet) spelling(name string) string {
	if short := f.Lookup(name).Shorthand; short != "" {
		return "-" + short
	}
	return "--" + name
}

// value declares a flag whose text parse turns into *target.
func value[T any](f *flagSet, target *T, name, short, usage string, parse func(string) (T, error)) {
	f.FuncP(name, short, usage, func(text string) (err error) {
		*target, err = parse(text)
		return err
	})
}

// choicesKey annotates a flag with the values that it allows, for completion.
const choicesKey = "choices"

// choice declares a flag that takes one of a few words.
func choice[T ~string](f *flagSet, target *T, name, usage string, choices ...T) {
	words := mapped(choices, func(choice T) string { return string(choice) })
	list := phrase.Join(words, "or")
	value(f, target, name, "", usage+": "+list, func(text string) (T, error) {
		if !slices.Contains(words, text) {
			return "", errors.New("it must be " + list)
		}
		return T(text), nil
	})
	f.Lookup(name).Annotations = map[string][]string{choicesKey: words}
}

func (a *app) formatFlag(flags *flagSet) {
	choice(flags, &a.format, "format", "print in this `FORMAT`", formatText, formatJSON, formatYAML)
}

func (f *flagSet) level(target *client.CheckLevel) {
	choice(f, target, "level", "only the checks of this `LEVEL`", client.LevelAlive, client.LevelReady)
}

func (f *flagSet) duration(name, usage string) *time.Duration {
	var duration time.Duration
	value(f, &duration, name, "", usage, func(text string) (time.Duration, error) {
		parsed, err := time.ParseDuration(text)
		if err != nil || parsed < 0 {
			return 0, errors.New(`it must be a duration of zero or more, such as "30s" or "1h30m"`)
		}
		return parsed, nil
	})
	return &duration
}

func (f *flagSet) owner(owner *client.Owner) {
	value(f, &owner.UserID, "uid", "", "the user, by `ID`", parseID[int])
	f.StringVar(&owner.User, "user", "", "the user, by `NAME`")
	value(f, &owner.GroupID, "gid", "", "the group, by `ID`", parseID[int])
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
	value(f, target, "mode", "m", usage, func(text string) (client.Permissions, error) {
		bits, err := strconv.ParseUint(text, 8, 9)
		if err != nil {
			return "", errors.New("it must be octal, from 000 to 777")
		}
		return client.PermissionsOf(fs.FileMode(bits)), nil
	})
}

// wordLists is a flag that takes every word up to a lone ";", each time that
// it is given. No flag library can read that, so flagSet.parse does.
type wordLists [][]string

// take appends a list from the start of words, and returns what follows it.
func (w *wordLists) take(words []string) (rest []string) {
	if end := slices.Index(words, ";"); end >= 0 {
		words, rest = words[:end], words[end+1:]
	}
	*w = append(*w, words)
	return rest
}

// Set, String and Type let pflag show the flag in help and completion.
func (w *wordLists) Set(word string) error {
	w.take([]string{word})
	return nil
}

func (*wordLists) String() string { return "" }

func (*wordLists) Type() string { return "words" }

// parse reads words as upstream does, which is not quite as pflag would. It
// stops at the first problem, but what came before is set, as it may be --help.
func (f *flagSet) parse(words []string, passthrough bool) (err error) {
	var args []string
	for len(words) > 0 && err == nil {
		switch word := words[0]; {
		case word == "--":
			args, words = append(args, words[1:]...), nil
		case looksLikeFlag(word):
			words, err = f.takeFlag(word, words[1:])
		case passthrough:
			args, words = append(args, words...), nil
		default:
			args, words = append(args, word), words[1:]
		}
	}
	return cmp.Or(err, f.Parse(append([]string{"--"}, args...)))
}

// takeFlag reads one long flag, or one cluster of short ones, and any value
// that it takes from rest.
func (f *flagSet) takeFlag(word string, rest []string) (left []string, err error) {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		name, _, _ := strings.Cut(long, "=")
		return f.takeValue(f.Lookup(name), "--"+name, long[len(name):], rest)
	}
	for i := 1; ; i++ {
		flag, attached := f.ShorthandLookup(word[i:i+1]), word[i+1:]
		if flag == nil || !isSwitch(flag) || attached == "" || attached[0] == '=' {
			return f.takeValue(flag, "-"+word[i:i+1], attached, rest)
		}
		_ = f.Set(flag.Name, "true") // which every switch takes
	}
}

// takeValue sets a flag that the user wrote as name. attached is what followed
// in the same word.
func (f *flagSet) takeValue(flag *pflag.Flag, name, attached string, rest []string) (left []string, err error) {
	if flag == nil {
		return nil, fmt.Errorf("unknown flag %q", name)
	}
	list, isList := flag.Value.(*wordLists)
	value := strings.TrimPrefix(attached, "=")
	switch {
	case attached != "" && (isList || isSwitch(flag)):
		return nil, fmt.Errorf(`cannot give %s a value with "="`, name)
	case isList:
		return list.take(rest), nil
	case isSwitch(flag):
		value = "true"
	case attached != "":
	case len(rest) == 0:
		return nil, fmt.Errorf("missing value for %s", name)
	case looksLikeFlag(rest[0]):
		return nil, fmt.Errorf("missing value for %s (if %q is the value, join them with \"=\")", name, rest[0])
	default:
		value, rest = rest[0], rest[1:]
	}
	if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		value = unquoted
	}
	if err := f.Set(flag.Name, value); err != nil {
		return nil, fmt.Errorf("invalid value %q for --%s: %w", value, flag.Name, errors.Unwrap(err))
	}
	return rest, nil
}

func looksLikeFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

func isSwitch(flag *pflag.Flag) bool { return flag.NoOptDefVal != "" }
