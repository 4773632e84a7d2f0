package cli

// This file expands shell-style patterns, such as "worker-*", into the names of services. The daemon knows
// nothing of patterns, so they work with upstream's daemon too.

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
)

// patternHelp is a part of the help of each command that takes patterns.
const patternHelp = `SERVICE may be a pattern with *, ? or [...], such as 'worker-*'. Quote it, so
that the shell leaves it alone.`

func looksLikePattern(arg string) bool { return strings.ContainsAny(arg, "*?[") }

// expansion is a command's arguments with their patterns expanded.
type expansion struct {
	// names has no duplicates. A pattern that matches nothing stays in names, as an empty list would mean all
	// services to the daemon.
	names []string
	// unmatched holds the patterns that match nothing.
	unmatched []string
	// services is the listing that the patterns were matched against, or nil if none was needed.
	services []client.ServiceInfo
}

// expandPatterns replaces each pattern in args with the services that it matches. An argument that is the name
// of a service is never a pattern. No request is made unless an argument looks like a pattern.
func (a *app) expandPatterns(ctx context.Context, args []string) (e expansion, err error) {
	if !slices.ContainsFunc(args, looksLikePattern) {
		return expansion{names: args}, nil
	}
	e.services, err = a.client.Services(ctx)
	if err != nil {
		return e, err
	}
	known := mapped(e.services, func(s client.ServiceInfo) string { return s.Name })
	seen := make(map[string]bool)
	for _, arg := range args {
		names := []string{arg}
		if looksLikePattern(arg) && !slices.Contains(known, arg) {
			pattern, err := compilePattern(arg)
			if err != nil {
				return e, fmt.Errorf("invalid pattern %q: %w", arg, err)
			}
			if matches := filtered(known, pattern.MatchString); len(matches) > 0 {
				names = matches
				a.matchedPatterns = append(a.matchedPatterns, arg)
			} else {
				e.unmatched = append(e.unmatched, arg)
			}
		}
		for _, name := range names {
			if !seen[name] {
				seen[name] = true
				e.names = append(e.names, name)
			}
		}
	}
	return e, nil
}

// compilePattern translates a shell-style pattern. It stands in for path.Match, whose "*" stops at the "/" that a
// service's name may have, and which reads neither "[!a]" nor "[-_]" as a shell does.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	expression := ""
	for _, token := range regexp.MustCompile(patternToken).FindAllString(pattern, -1) {
		switch {
		case token == "*":
			expression += ".*"
		case token == "?":
			expression += "."
		case token == `\`:
			return nil, errors.New("it ends with a backslash")
		case token == "[", token == "[]", token == "[!]", token == "[^]":
			return nil, errors.New(`a "[" has no closing "]"`)
		case token[0] == '[':
			expression += translateSet(token)
		default:
			expression += regexp.QuoteMeta(strings.TrimPrefix(token, `\`))
		}
	}
	compiled, err := regexp.Compile(`(?s)^` + expression + `$`)
	var fault *syntax.Error
	if errors.As(err, &fault) {
		// The library's whole message would speak of a regular expression, which the user did not write.
		return nil, errors.New(fault.Code.String())
	}
	return compiled, err
}

// patternToken matches a set in brackets, an escaped character or any other character. As in a shell, a set may
// begin with "]", and may hold classes such as "[:digit:]".
const patternToken = `(?s)\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\\?.`

// translateSet turns a set in brackets into that of a regular expression.
func translateSet(set string) string {
	if rest, negated := strings.CutPrefix(set, "[!"); negated {
		set = "[^" + rest
	}
	translated := ""
	escaped := false
	for _, r := range set {
		switch {
		case escaped:
			// A shell reads "\d" as the letter, where a regular expression would read a digit.
			translated += fmt.Sprintf(`\x{%x}`, r)
		case r != '\\':
			translated += string(r)
		}
		escaped = !escaped && r == '\\'
	}
	return translated
}
