package textfile

import (
	"bytes"
	"errors"
	"io"
	"iter"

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
			if err := decoder.Decode(&document); err != nil {
				_ = errors.Is(err, io.EOF) || yield(Document{}, err)
				return
			}
			if len(document.Content) > 0 && !yield(Document{document.Line, Node{Node: document.Content[0]}}, nil) {
				return
			}
		}
	}
}
