// Package envfile parses files of KEY=value lines. No error that it returns
// shows any of the file's text, which may be a secret.
package envfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pebble/pebble/internals/textfile"
)

// MaxSize is the limit on the size of an env file.
const MaxSize = 1 << 20

// File is what an env file says.
type File struct {
	Vars map[string]string
	// References are the values that use the name of an earlier line, as $NAME or ${NAME}.
	// A shell would expand those, so their author probably expects that too.
	References []Reference
}

// Reference is the place of a value that refers to an earlier line.
type Reference struct {
	Line int
	Key  string
}

// Read parses a regular file.
func Read(path string) (File, error) {
	text, err := textfile.ReadRegular(path, MaxSize)
	if err != nil {
		return File{}, err
	}
	return Parse(path, string(text))
}

// Parse reads lines of "[export] KEY = value [# comment]", and skips blank lines
// and comments. A quoted value may span lines. In double quotes, a backslash
// escapes n, r, t, a quote, a dollar sign or itself, and before a newline
// joins the lines. Nothing is expanded, and of two lines with one key the last wins.
func Parse(name, text string) (File, error) {
	file := File{Vars: make(map[string]string)}
	line, counted := 1, 0 // the number of the line that holds text[counted]
	for rest := text; ; {
		if rest = strings.TrimLeftFunc(rest, unicode.IsSpace); rest == "" {
			return file, nil
		}
		if rest[0] == '#' || rest[0] == ';' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		start := len(text) - len(rest)
		line, counted = line+strings.Count(text[counted:start], "\n"), start
		a, after, err := cutAssignment(rest)
		if err != nil {
			return File{}, fmt.Errorf("%s:%d: %w", name, line, err)
		}
		if a.refersTo(file.Vars) {
			file.References = append(file.References, Reference{line, a.key})
		}
		file.Vars[a.key], rest = a.value, after
	}
}

// assignment is one KEY=value.
type assignment struct {
	key, value string
	// written is the value with its quotes and escapes, and without its comment.
	written string
}

// escapeOrVariable matches an escaped character, "$$", or a variable, whose name it captures.
var escapeOrVariable = regexp.MustCompile(`\\.|\$\$|\$\{?(\w+)`)

// refersTo reports whether a shell would expand one of vars in the value.
func (a assignment) refersTo(vars map[string]string) bool {
	if strings.HasPrefix(a.written, "'") || !strings.Contains(a.written, "$") {
		return false
	}
	return slices.ContainsFunc(escapeOrVariable.FindAllStringSubmatch(a.written, -1), func(match []string) bool {
		_, isSet := vars[match[1]]
		return isSet
	})
}

func cutAssignment(text string) (a assignment, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	left, right, found := strings.Cut(line, "=")
	if !found {
		return a, "", errors.New(`the line has no "=": it must be KEY=value`)
	}
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !isKey(words[0]) {
		return a, "", errors.New(
			`the name before "=" must be letters, digits, "_", "." or "-", and cannot begin with a digit`)
	}
	switch trimmed := strings.TrimLeftFunc(right, unicode.IsSpace); {
	case strings.HasPrefix(trimmed, `"`) || strings.HasPrefix(trimmed, "'"):
		a.value, a.written, rest, err = cutQuoted(text[len(line)-len(trimmed):])
	case strings.HasPrefix(trimmed, "\u201c") || strings.HasPrefix(trimmed, "\u2018"):
		err = errors.New("the value begins with a typographic quote; use a straight one")
	default:
		a.value = withoutComment(right)
		a.written = a.value
	}
	a.key = words[0]
	return a, rest, err
}

func isKey(key string) bool {
	const first = "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return strings.Contains(first, key[:1]) && strings.Trim(key, first+"0123456789.-") == ""
}

// withoutComment trims a bare value. A "#" begins a comment only after a space.
func withoutComment(text string) string {
	for _, mark := range []string{" #", "\t#"} {
		text, _, _ = strings.Cut(text, mark)
	}
	return strings.TrimSpace(text)
}

// cutQuoted reads the quoted value that text begins with, and the rest of its line.
func cutQuoted(text string) (value, written, rest string, err error) {
	const escaped, meant = `nrt"$\`, "\n\r\t\"$\\"
	var unquoted strings.Builder
	for quote, i := text[0], 1; i < len(text); i++ {
		c := text[i]
		if c == quote {
			trailing, rest, _ := strings.Cut(text[i+1:], "\n")
			if withoutComment(" "+trailing) != "" {
				return "", "", "", errors.New("text follows the value's closing quote")
			}
			return unquoted.String(), text[:i+1], rest, nil
		}
		if quote == '"' && c == '\\' && i+1 < len(text) {
			if text[i+1] == '\n' {
				i++
				continue
			}
			if k := strings.IndexByte(escaped, text[i+1]); k >= 0 {
				c = meant[k]
				i++
			}
		}
		unquoted.WriteByte(c)
	}
	return "", "", "", errors.New("the value's quote is never closed")
}
