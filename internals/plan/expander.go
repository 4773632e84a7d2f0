package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// unsetError is the lack of a variable.
type unsetError struct {
	name string
	// hint is empty, or a clause that says why a value of that name in the layer does not count.
	hint string
}

func (e unsetError) Error() string { return e.lack() + e.hint }

func (e unsetError) lack() string {
	return fmt.Sprintf("uses the variable %s, which is not set", abridge(e.name))
}

// explainUnset adds a hint to err if it is about a name that the service's own
// "environment" sets, and that key cannot see. Any other err is returned as it is.
func explainUnset(err error, key string, environment map[string]string) error {
	unset, isUnset := errors.AsType[unsetError](err)
	if _, declared := environment[unset.name]; !isUnset || !declared {
		return err
	}
	switch variable, inEnvironment := strings.CutPrefix(key, "environment."); {
	case !inEnvironment:
		unset.hint = `; "environment" has that name, but this key sees only the daemon's variables`
	case variable != unset.name:
		unset.hint = `; a sibling in "environment" has that name, but values there cannot refer to one another`
	}
	return unset
}

// These quote nothing, as the text may be a secret.
var (
	errMalformed = errors.New(`has a "${" that is not ${NAME} or ${NAME:-default}; write "$${" to pass it on as it is`)
	errTooLong   = errors.New("expands to more than the limit of 16 MiB")
	errTooDeep   = fmt.Errorf("nests defaults deeper than the limit of %d", maxDefaultDepth)
)

const maxDefaultDepth = 16

// expander replaces variables with the value from the first source that has them.
type expander struct {
	sources []map[string]string
	spent   int
	// unbalanced makes a default end at its first "}", whatever "{" came before.
	unbalanced bool
}

// expand leaves an unset variable empty, and returns the error too.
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

// scan expands text up to its end or, within a default, up to the closing brace.
func (x *expander) scan(text string, depth int) (expanded, rest string, unset, err error) {
	if depth > maxDefaultDepth {
		return "", "", nil, errTooDeep
	}
	var out strings.Builder
	openBraces := 0 // those that are plain text, as in a default of JSON
	for text != "" {
		mayEnd := depth > 0 && (openBraces == 0 || x.unbalanced)
		switch {
		case mayEnd && text[0] == '}':
			return out.String(), text[1:], unset, nil
		case strings.HasPrefix(text, "$${"):
			openBraces++
			out.WriteString("${")
			text = text[3:]
		case strings.HasPrefix(text, "${"):
			value, after, missing, err := x.variable(text[2:], depth)
			if x.spent += len(value); x.spent > maxExpandedSize {
				err = errTooLong
			}
			if err != nil {
				return "", "", nil, err
			}
			out.WriteString(value)
			text, unset = after, cmp.Or(unset, missing)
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

// variable reads what follows a "${".
func (x *expander) variable(text string, depth int) (value, rest string, unset, err error) {
	rest = strings.TrimLeft(text, letters+digits+"_")
	name := text[:len(text)-len(rest)]
	if i := slices.IndexFunc(x.sources, func(vars map[string]string) bool { _, ok := vars[name]; return ok }); i >= 0 {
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
