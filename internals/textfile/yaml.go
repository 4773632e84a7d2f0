package textfile

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxIndicators is as much structure as yaml.v3 is given to read. It has no way
// to stream, and takes up to 600 bytes for each of these characters.
const maxIndicators = 100_000

// Node is a YAML node. Use Children and Target in place of Content and Alias,
// which a node that comes from an outline lacks.
type Node struct {
	*yaml.Node
	outline *outline
	index   int32
}

// Children yields a list's items, or a map's keys and values in turn.
func (n Node) Children() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for _, child := range n.Content {
			if !yield(Node{Node: child}) {
				return
			}
		}
		if o := n.outline; o != nil {
			for i := n.index + 1; i < o.after(n.index) && yield(o.node(i)); {
				i = o.after(i)
			}
		}
	}
}

// Len counts the children.
func (n Node) Len() int {
	count := len(n.Content)
	if o := n.outline; o != nil {
		for i := n.index + 1; i < o.after(n.index); i = o.after(i) {
			count++
		}
	}
	return count
}

// Target returns what an alias stands for, and any other node as it is.
func (n Node) Target() Node {
	switch {
	case n.Kind != yaml.AliasNode:
		return n
	case n.outline == nil:
		return Node{Node: n.Alias}
	}
	return n.outline.node(n.outline.item(n.index).from)
}

// Document is one of the documents in a YAML text.
type Document struct {
	Line int
	Root Node
}

// Documents yields the documents of a decoded text, up to the first error, which
// is one for ExplainYAML. Its memory is in proportion to the text.
func Documents(text []byte) iter.Seq2[Document, error] {
	indicators := 0
	for _, c := range []byte(",:-?[{#") {
		indicators += bytes.Count(text, []byte{c})
	}
	if indicators > maxIndicators {
		return outlinedDocuments(text)
	}
	return libraryDocuments(text)
}

func libraryDocuments(text []byte) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
			var document yaml.Node
			if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(Document{}, err)
				return
			}
			if len(document.Content) > 0 && !yield(Document{document.Line, Node{Node: document.Content[0]}}, nil) {
				return
			}
		}
	}
}

// ExplainYAML turns a syntax error of yaml.v3 into a line and a cause. The
// library is vague about what pasting brings in, and an editor hides most of it.
func ExplainYAML(text []byte, err error) (line int, cause string) {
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
