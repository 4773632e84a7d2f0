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

// File is the parsed contents of an env file.
type File struct {
	Vars map[string]string
	// References lists the values that use a variable from an earlier line, as $NAME or ${NAME}. We do not
	// expand such a value, but a shell would, so its author probably expects that and should be warned.
	References []Reference
}

// Reference is the place of a value that refers to an earlier line.
type Reference struct {
	Line int
	Key  string
}

// Read reads and parses an env file, which must be a regular file.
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
	// line is the number of the line that holds text[counted].
	line := 1
	counted := 0
	for rest := text; ; {
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		if rest == "" {
			return file, nil
		}
		if rest[0] == '#' || rest[0] == ';' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		start := len(text) - len(rest)
		line += strings.Count(text[counted:start], "\n")
		counted = start
		a, after, err := cutAssignment(rest)
		if err != nil {
			return File{}, fmt.Errorf("%s:%d: %w", name, line, err)
		}
		if a.refersTo(file.Vars) {
			file.References = append(file.References, Reference{line, a.key})
		}
		file.Vars[a.key] = a.value
		rest = after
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

// cutAssignment parses the assignment that text begins with, and returns the lines that follow it as rest.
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
	trimmed := strings.TrimLeftFunc(right, unicode.IsSpace)
	switch {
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

// withoutComment returns an unquoted value without its comment and surrounding space. A "#" begins a comment
// only after a space or a tab.
func withoutComment(text string) string {
	for _, mark := range []string{" #", "\t#"} {
		text, _, _ = strings.Cut(text, mark)
	}
	return strings.TrimSpace(text)
}

// cutQuoted parses the quoted value that text begins with. Only a comment may follow the closing quote on its
// line, and rest is the lines after that.
func cutQuoted(text string) (value, written, rest string, err error) {
	// After a backslash, each character in escaped stands for the character at the same index in meant.
	const escaped, meant = `nrt"$\`, "\n\r\t\"$\\"
	var unquoted strings.Builder
	quote := text[0]
	for i := 1; i < len(text); i++ {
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
