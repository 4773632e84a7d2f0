package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

type unsetError string

func (name unsetError) Error() string {
	return fmt.Sprintf("uses the variable %s, which is not set", abridge(string(name)))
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
}

// expand leaves an unset variable empty, and returns the error too.
func (x *expander) expand(text string) (string, error) {
	expanded, _, unset, err := x.scan(text, 0)
	return expanded, cmp.Or(err, unset)
}

// scan expands text up to its end or, within a default, up to the closing brace.
func (x *expander) scan(text string, depth int) (expanded, rest string, unset, err error) {
	if depth > maxDefaultDepth {
		return "", "", nil, errTooDeep
	}
	var out strings.Builder
	for text != "" {
		switch {
		case depth > 0 && text[0] == '}':
			return out.String(), text[1:], unset, nil
		case strings.HasPrefix(text, "$${"):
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
		unset = unsetError(name)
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
