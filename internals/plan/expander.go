package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file expands ${NAME} and ${NAME:-default} in a text, for services that have "expand-env" and for
// declared files that have "expand".

// unsetError reports that a text uses a variable that is not set.
type unsetError struct {
	name string
	// hint is empty, or a clause that says why a value of that name in the layer does not count.
	hint string
}

func (e unsetError) Error() string { return e.withoutHint() + e.hint }

func (e unsetError) withoutHint() string {
	return fmt.Sprintf("uses the variable %s, which is not set", abridge(e.name))
}

// explainUnset adds a hint to err if the unset variable is one that the service's own "environment" defines,
// but that the given key is not allowed to use. Any other err is returned as it is.
func explainUnset(err error, key string, environment map[string]string) error {
	unset, isUnset := errors.AsType[unsetError](err)
	if _, declared := environment[unset.name]; !isUnset || !declared {
		return err
	}
	variable, inEnvironment := strings.CutPrefix(key, "environment.")
	switch {
	case !inEnvironment:
		unset.hint = `; "environment" has that name, but this key sees only the daemon's variables`
	case variable != unset.name:
		unset.hint = `; a sibling in "environment" has that name, but values there cannot refer to one another`
	}
	return unset
}

// These errors do not quote the text that was being expanded, as it may be a secret.
var (
	errMalformed = errors.New(`has a "${" that is not ${NAME} or ${NAME:-default}; write "$${" to pass it on as it is`)
	errTooLong   = errors.New("expands to more than the limit of 16 MiB")
	errTooDeep   = fmt.Errorf("nests defaults deeper than the limit of %d", maxDefaultDepth)
)

const maxDefaultDepth = 16

// expander replaces each variable with its value in the first source that defines it.
type expander struct {
	sources []map[string]string
	// ports is nil if the text's port references have been replaced already.
	ports portTable
	// restAtFault is the length of the text from the variable that expand's error is about to the end.
	restAtFault int
	// spent is the number of bytes that variables have expanded to so far. It may not pass maxExpandedSize.
	spent int
	// unbalanced makes a default end at its first "}", whatever "{" came before.
	unbalanced bool
}

// expand returns text with its variables replaced. An unset variable expands to nothing, and the result is
// then returned together with an unsetError.
func (x *expander) expand(text string) (string, error) {
	expanded, _, unset, err := x.scan(text, 0)
	if errors.Is(err, errMalformed) {
		// A default with a lone "{", such as ${OPEN:-{}, can only mean that brace as text.
		x.unbalanced = true
		expanded, _, unset, err = x.scan(text, 0)
		x.unbalanced = false
	}
	return expanded, cmp.Or(err, unset)
}

// scan expands text up to its end. Inside a default, where depth is above 0, it stops at the closing brace
// and returns what follows as rest. unset reports the first unset variable, which does not stop the scan as
// err does.
func (x *expander) scan(text string, depth int) (expanded, rest string, unset, err error) {
	if depth > maxDefaultDepth {
		return "", "", nil, errTooDeep
	}
	var out strings.Builder
	// openBraces counts the unclosed braces that are plain text, as in a default that holds JSON.
	openBraces := 0
	for text != "" {
		inDefault := depth > 0
		braceWouldClose := openBraces == 0 || x.unbalanced
		switch {
		case inDefault && braceWouldClose && text[0] == '}':
			return out.String(), text[1:], unset, nil
		case strings.HasPrefix(text, "$${"):
			openBraces++
			out.WriteString("${")
			text = text[3:]
		case strings.HasPrefix(text, "${"):
			value, after, missing, err := x.variable(text[2:], depth)
			x.spent += len(value)
			if x.spent > maxExpandedSize {
				err = errTooLong
			}
			isFirstUnset := missing != nil && unset == nil
			isReported := err != nil || isFirstUnset
			if isReported && !inDefault {
				x.restAtFault = len(text)
			}
			if err != nil {
				return "", "", nil, err
			}
			out.WriteString(value)
			text = after
			unset = cmp.Or(unset, missing)
		default:
			switch text[0] {
			case '{':
				openBraces++
			case '}':
				openBraces--
			}
			out.WriteByte(text[0])
			text = text[1:]
		}
	}
	if depth > 0 {
		return "", "", nil, errMalformed
	}
	return out.String(), "", unset, nil
}

// variable expands one variable. text begins just after the "${", and rest is what follows the closing brace.
func (x *expander) variable(text string, depth int) (value, rest string, unset, err error) {
	if after, isPort := strings.CutPrefix(text, "ports."); isPort && x.ports != nil {
		reference, rest, isClosed := strings.Cut(after, "}")
		if !isClosed {
			return "", "", nil, errMalformed
		}
		value, err = x.ports.lookUp(reference)
		return value, rest, nil, err
	}
	rest = strings.TrimLeft(text, letters+digits+"_")
	name := text[:len(text)-len(rest)]
	definesName := func(vars map[string]string) bool {
		_, ok := vars[name]
		return ok
	}
	if i := slices.IndexFunc(x.sources, definesName); i >= 0 {
		value = x.sources[i][name]
	} else {
		unset = unsetError{name: name}
	}
	switch {
	case !isVariableName(name):
	case strings.HasPrefix(rest, "}"):
		return value, rest[1:], unset, nil
	case strings.HasPrefix(rest, ":-"):
		fallback, rest, unset, err := x.scan(rest[2:], depth+1)
		if value != "" {
			return value, rest, nil, err
		}
		return fallback, rest, unset, err
	}
	return "", "", nil, errMalformed
}
