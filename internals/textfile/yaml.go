package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sort"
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

// maxSearchedSize bounds the texts in which the line of a syntax error is searched for, as that takes a dozen parses.
const maxSearchedSize = 256 << 10

// ParseYAML returns the root node of the one document in a text that has been through Decode, or nil if the
// text has none. Empty documents, as after a final "---", do not count. A second document is an error, as it
// would otherwise be ignored silently.
func ParseYAML(text []byte) (*yaml.Node, *YAMLError) {
	documents, err := firstDocuments(text)
	switch {
	case err != nil:
		line, cause := explainYAML(text, err)
		return nil, &YAMLError{line, "invalid YAML: " + cause}
	case len(documents) == 0:
		return nil, nil
	case len(documents) > 1:
		return nil, &YAMLError{documents[1].Line, "a second YAML document begins here, and only one is allowed"}
	}
	return documents[0].Content[0], nil
}

// firstDocuments parses a text as far as its second document that is not empty.
func firstDocuments(text []byte) (documents []*yaml.Node, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for len(documents) < 2 {
		document := new(yaml.Node)
		err := decoder.Decode(document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// firstLineWith returns how many of a text's lines it takes to cause its syntax error. The line that yaml.v3 names is
// often only where the enclosing map begins.
func firstLineWith(text []byte, syntaxErr error) int {
	var lineEnds []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		lineEnds = append(lineEnds, end)
	}
	return 1 + sort.Search(len(lineEnds), func(i int) bool {
		_, err := firstDocuments(text[:lineEnds[i]])
		return err != nil && err.Error() == syntaxErr.Error()
	})
}

// yamlHints has what usually lies behind the vaguer messages of yaml.v3.
var yamlHints = map[string]string{
	"did not find expected key":                      "; check the line's indentation and its quotes",
	"mapping values are not allowed in this context": `; check the line's indentation, and quote a value that has ": "`,
	"did not find expected ',' or '}'":               "; inside braces, quote a value that has any of ?{}[],",

	"did not find expected alphabetic or numeric character": `; quote a value that begins with "*" or "&"`,
}

// explainYAML turns a syntax error of yaml.v3 into a line and a cause. Pasting often brings in tabs, no-break
// spaces or a Markdown fence. The library's message for those is vague and an editor hides most of them, so
// explainYAML looks for them near the line of the error.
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
	if len(text) <= maxSearchedSize {
		line = firstLineWith(text, err)
	}
	if strings.Contains(cause, "escape") {
		return line, cause
	}
	cause += yamlHints[cause]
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
