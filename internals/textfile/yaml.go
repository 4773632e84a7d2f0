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

// ParseYAML returns the root of the one document in a decoded text, or nil if the text has none.
// Empty documents, as after a last "---", do not count. A second one is an error, as it would be lost.
func ParseYAML(text []byte) (*yaml.Node, *YAMLError) {
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			line, cause := explainYAML(text, err)
			return nil, &YAMLError{line, "invalid YAML: " + cause}
		case len(document.Content) == 0, document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, &YAMLError{document.Line, "a second YAML document begins here, and only one is allowed"}
		default:
			root = document.Content[0]
		}
	}
}

// explainYAML turns a syntax error of yaml.v3 into a line and a cause. The
// library is vague about what pasting brings in, and an editor hides most of it.
func explainYAML(text []byte, err error) (line int, cause string) {
	line, cause = 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if prefix, rest, ok := strings.Cut(cause, ": "); ok {
		if number, err := strconv.Atoi(strings.TrimPrefix(prefix, "line ")); err == nil {
			line, cause = number, rest
		}
	}
	if anchor, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		// It may be a password that begins with a star, so it is not repeated.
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
