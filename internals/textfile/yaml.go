package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// YAMLError says why a text is not one YAML document.
type YAMLError struct {
	Line  int
	Cause string
}

func (e *YAMLError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// ParseYAML returns the root node of the one document in a text that has been through Decode, or nil if the
// text has none. Empty documents, as after a final "---", do not count. A second document is an error, as it
// would otherwise be ignored silently.
func ParseYAML(text []byte) (*yaml.Node, *YAMLError) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			line, cause := explainYAML(text, err)
			return nil, &YAMLError{line, "invalid YAML: " + cause}
		case len(document.Content) == 0, document.Content[0].ShortTag() == "!!null":
			// Skip an empty document.
		case root != nil:
			return nil, &YAMLError{document.Line, "a second YAML document begins here, and only one is allowed"}
		default:
			root = document.Content[0]
		}
	}
}

// explainYAML turns a syntax error of yaml.v3 into a line and a cause. Pasting often brings in tabs, no-break
// spaces or a Markdown fence. The library's message for those is vague and an editor hides most of them, so
// explainYAML looks for them near the line that the library names.
func explainYAML(text []byte, err error) (line int, cause string) {
	line = 1
	cause = strings.TrimPrefix(err.Error(), "yaml: ")
	if prefix, rest, ok := strings.Cut(cause, ": "); ok {
		if number, err := strconv.Atoi(strings.TrimPrefix(prefix, "line ")); err == nil {
			line = number
			cause = rest
		}
	}
	if anchor, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		// The supposed alias may be an unquoted password that begins with "*", so the error does not quote it.
		anchor, _, _ = strings.Cut(anchor, "'")
		before, _, _ := strings.Cut(string(text), "*"+anchor)
		return 1 + strings.Count(before, "\n"), `an alias has no anchor; a value that begins with "*" must be quoted`
	}
	number := 0
	for near := range strings.Lines(string(text)) {
		number++
		if number < line-2 || number > line+1 {
			continue
		}
		near = strings.TrimLeft(near, " ")
		switch {
		case strings.HasPrefix(near, "\t"):
			return number, "the line is indented with a tab; use spaces"
		case strings.HasPrefix(near, "\u00a0"):
			return number, "the line is indented with a no-break space; use plain spaces"
		case strings.Contains(near, ":\u00a0"):
			return number, "a no-break space follows the colon; use a plain space"
		case strings.HasPrefix(near, "```"):
			return number, "the line is a Markdown code fence; remove it"
		}
	}
	return line, cause
}
