// Package envfile parses files of KEY=value lines. No error that it returns
// shows any of the file's text, which may be a secret.
package envfile

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/pebble/pebble/internals/textfile"
)

// MaxSize is the limit on the size of an env file.
const MaxSize = 1 << 20

// Read parses a regular file.
func Read(path string) (map[string]string, error) {
	text, err := textfile.ReadRegular(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, string(text))
}

// Parse reads lines of "[export] KEY = value [# comment]", and skips blank lines
// and comments. A quoted value may span lines. In double quotes, a backslash
// escapes n, r, t, a quote, a dollar sign or itself, and before a newline
// joins the lines. Nothing is expanded, and of two lines with one key the last wins.
func Parse(name, text string) (map[string]string, error) {
	vars := make(map[string]string)
	for rest := text; ; {
		if rest = strings.TrimLeftFunc(rest, unicode.IsSpace); rest == "" {
			return vars, nil
		}
		if rest[0] == '#' || rest[0] == ';' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		key, value, after, err := cutAssignment(rest)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		vars[key], rest = value, after
	}
}

func cutAssignment(text string) (key, value, rest string, err error) {
	line, rest, _ := strings.Cut(text, "\n")
	left, right, found := strings.Cut(line, "=")
	if !found {
		return "", "", "", errors.New(`the line has no "=": it must be KEY=value`)
	}
	words := strings.Fields(left)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || !isKey(words[0]) {
		return "", "", "", errors.New(`the name before "=" must be letters, digits, "_", "." or "-", and cannot begin with a digit`)
	}
	switch trimmed := strings.TrimLeftFunc(right, unicode.IsSpace); {
	case strings.HasPrefix(trimmed, `"`) || strings.HasPrefix(trimmed, "'"):
		value, rest, err = cutQuoted(text[len(line)-len(trimmed):])
	case strings.HasPrefix(trimmed, "\u201c") || strings.HasPrefix(trimmed, "\u2018"):
		err = errors.New("the value begins with a typographic quote; use a straight one")
	default:
		value = withoutComment(right)
	}
	return words[0], value, rest, err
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
func cutQuoted(text string) (value, rest string, err error) {
	const escaped, meant = `nrt"$\`, "\n\r\t\"$\\"
	var unquoted strings.Builder
	for quote, i := text[0], 1; i < len(text); i++ {
		c := text[i]
		if c == quote {
			trailing, rest, _ := strings.Cut(text[i+1:], "\n")
			if withoutComment(" "+trailing) != "" {
				return "", "", errors.New("text follows the value's closing quote")
			}
			return unquoted.String(), rest, nil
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
	return "", "", errors.New("the value's quote is never closed")
}
