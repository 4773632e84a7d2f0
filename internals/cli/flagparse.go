package cli

// This file reads a command line into a flagSet. It does not use pflag's parser, because command lines that
// were written for upstream Pebble must keep their meaning.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// wordLists is the value of a flag, such as --args, that takes every following word up to a lone ";". It
// gets one list each time that the flag is given. No flag library can read that form, so flagSet.parse
// does.
type wordLists [][]string

// take adds the words up to the first ";" as a new list, and returns the words after the ";".
func (w *wordLists) take(words []string) (rest []string) {
	end := slices.Index(words, ";")
	if end >= 0 {
		words, rest = words[:end], words[end+1:]
	}
	*w = append(*w, words)
	return rest
}

// Set, String and Type implement pflag.Value, so that pflag can show the flag in help and completion.
func (w *wordLists) Set(word string) error {
	w.take([]string{word})
	return nil
}

func (*wordLists) String() string { return "" }

func (*wordLists) Type() string { return "words" }

// parse reads a command line by upstream's rules, which differ from pflag's in details. With passthrough,
// the flags end at the first argument. parse stops at the first error, but the flags before it stay set, so
// that a --help among them can still be obeyed.
func (f *flagSet) parse(words []string, passthrough bool) (err error) {
	var args []string
	for len(words) > 0 && err == nil {
		word := words[0]
		switch {
		case word == "--":
			args = append(args, words[1:]...)
			words = nil
		case looksLikeFlag(word):
			words, err = f.takeFlag(word, words[1:])
		case passthrough:
			args = append(args, words...)
			words = nil
		default:
			args = append(args, word)
			words = words[1:]
		}
	}
	// pflag is given only the arguments, after "--", so that its Args method returns them.
	return cmp.Or(err, f.Parse(append([]string{"--"}, args...)))
}

// takeFlag reads word, which is one long flag or a cluster of short flags such as "-ti". If a flag takes
// its value from the following words, takeFlag consumes them from rest. It returns the words that are left.
func (f *flagSet) takeFlag(word string, rest []string) (left []string, err error) {
	if long, ok := strings.CutPrefix(word, "--"); ok {
		name, _, _ := strings.Cut(long, "=")
		return f.takeValue(f.Lookup(name), "--"+name, long[len(name):], rest)
	}
	for i := 1; ; i++ {
		flag := f.ShorthandLookup(word[i : i+1])
		attached := word[i+1:]
		if flag == nil || !isSwitch(flag) || attached == "" || attached[0] == '=' {
			return f.takeValue(flag, "-"+word[i:i+1], attached, rest)
		}
		// Every switch accepts "true", so this cannot fail.
		_ = f.Set(flag.Name, "true")
	}
}

// takeValue sets one flag, and returns the words that are left. name is the flag as the user wrote it, and
// attached is the text that followed it in the same word. flag is nil if no flag has that name.
func (f *flagSet) takeValue(flag *pflag.Flag, name, attached string, rest []string) (left []string, err error) {
	if flag == nil {
		return nil, fmt.Errorf("unknown flag %q", name)
	}
	list, isList := flag.Value.(*wordLists)
	value := strings.TrimPrefix(attached, "=")
	takesNoAttachedValue := isList || isSwitch(flag)
	switch {
	case attached != "" && takesNoAttachedValue:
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
	// A value that is itself in double quotes loses them.
	if unquoted, err := strconv.Unquote(value); err == nil && value[0] == '"' {
		value = unquoted
	}
	if err := f.Set(flag.Name, value); err != nil {
		return nil, fmt.Errorf("invalid value %q for --%s: %w", value, flag.Name, errors.Unwrap(err))
	}
	return rest, nil
}

func looksLikeFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

// isSwitch reports whether a flag takes no value, as a boolean flag does.
func isSwitch(flag *pflag.Flag) bool { return flag.NoOptDefVal != "" }
