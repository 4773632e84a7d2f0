package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// invocation is a command line that has been checked, and is ready to run.
type invocation struct {
	*command
	run  action
	args []string
}

// parse finds the command and reads its flags. It changes nothing outside the
// process, so every usage error comes before any effect.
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
		return invocation{}, fmt.Errorf("too many arguments: %q is not expected (usage: %s)", args[cmd.maxArgs], cmd.synopsis())
	}
	for _, rule := range flags.rules {
		if err := rule(); err != nil {
			return invocation{}, err
		}
	}
	return invocation{cmd, run, args}, nil
}

// parse reads words as upstream does, where that differs from pflag: it puts
// each flag in the form "--name=value" for pflag, and sets wordList flags itself.
func (f *flagSet) parse(words []string, passthrough bool) error {
	var plain, args []string
	var problem error
	for len(words) > 0 && problem == nil {
		word := words[0]
		switch {
		case word == "--":
			args, words = append(args, words[1:]...), nil
		case looksLikeFlag(word):
			var spelt []string
			spelt, words, problem = f.takeFlag(word, words[1:])
			plain = append(plain, spelt...)
		case passthrough:
			args, words = append(args, words...), nil
		default:
			args, words = append(args, word), words[1:]
		}
	}
	// What came before a problem is parsed all the same, as it may be --help.
	err := f.Parse(append(append(plain, "--"), args...))
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("invalid value %q for --%s: %w", invalid.GetValue(), invalid.GetFlag().Name, invalid.Unwrap())
	}
	return errors.Join(err, problem)
}

// takeFlag reads one long flag, or one cluster of short ones, and any value
// that it takes from rest.
func (f *flagSet) takeFlag(word string, rest []string) (spelt, left []string, err error) {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		name, _, _ := strings.Cut(long, "=")
		return takeValue(f.Lookup(name), "--"+name, long[len(name):], rest)
	}
	for i := 1; i < len(word); i++ {
		flag, attached := f.ShorthandLookup(word[i:i+1]), word[i+1:]
		if flag != nil && isSwitch(flag) && !strings.HasPrefix(attached, "=") {
			spelt = append(spelt, "--"+flag.Name)
			continue
		}
		last, left, err := takeValue(flag, "-"+word[i:i+1], attached, rest)
		return append(spelt, last...), left, err
	}
	return spelt, rest, nil
}

// takeValue reads the value of a flag that the user wrote as name. attached
// is what followed in the same word.
func takeValue(flag *pflag.Flag, name, attached string, rest []string) (spelt, left []string, err error) {
	if flag == nil {
		return nil, nil, fmt.Errorf("unknown flag %q", name)
	}
	list, isList := flag.Value.(*wordLists)
	value := strings.TrimPrefix(attached, "=")
	switch {
	case attached != "" && (isList || isSwitch(flag)):
		return nil, nil, fmt.Errorf(`cannot give %s a value with "="`, name)
	case isList:
		return nil, list.take(rest), nil
	case isSwitch(flag):
		return []string{"--" + flag.Name}, rest, nil
	case attached != "":
	case len(rest) == 0:
		return nil, nil, fmt.Errorf("missing value for %s", name)
	case looksLikeFlag(rest[0]):
		return nil, nil, fmt.Errorf("missing value for %s (if %q is the value, join them with \"=\")", name, rest[0])
	default:
		value, rest = rest[0], rest[1:]
	}
	if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		value = unquoted
	}
	return []string{"--" + flag.Name + "=" + value}, rest, nil
}

func looksLikeFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

func isSwitch(flag *pflag.Flag) bool { return flag.NoOptDefVal != "" }
