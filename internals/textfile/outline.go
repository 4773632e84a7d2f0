package textfile

import (
	"iter"
	"net/url"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// outline holds the nodes of a YAML text in order, in a tenth of the room that
// yaml.v3 takes. FuzzOutline holds it to that library's reading of all that the
// library accepts. It also lets some stray tabs and ill-formed tags pass.
type outline struct {
	pages  []*[pageSize]item // a slice that grew would be held twice
	count  int32
	values strings.Builder
}

const pageSize = 4096

// item is a node. A scalar is values[from:to], a collection's descendants end
// before the index to, and an alias stands for the index from.
type item struct {
	line, from, to int32
	kind           uint8 // a yaml.Kind
	tag            uint8 // an index of tags
}

const coreTags = "tag:yaml.org,2002:"

// tags are those that mean something to yaml.v3, and last, one for any other.
var tags = []string{"", "!!str", "!!merge", "!!null", "!!bool", "!!int", "!!float", "!!timestamp", "!!binary", "!!seq", "!!map", "!other"}

const noTag, stringTag, mergeTag = 0, 1, 2

func (o *outline) item(i int32) *item { return &o.pages[i/pageSize][i%pageSize] }

// after returns the index that follows a node and all that it holds.
func (o *outline) after(i int32) int32 {
	if it := o.item(i); yaml.Kind(it.kind)&(yaml.SequenceNode|yaml.MappingNode) != 0 {
		return it.to
	}
	return i + 1
}

func (o *outline) node(i int32) Node {
	it := o.item(i)
	n := &yaml.Node{Kind: yaml.Kind(it.kind), Tag: tags[it.tag], Line: int(it.line)}
	if n.Kind == yaml.ScalarNode {
		n.Value = o.values.String()[it.from:it.to]
		n.Tag = n.ShortTag()
	}
	return Node{n, o, i}
}

// outliner builds an outline from tokens.
type outliner struct {
	scanner
	*outline
	anchors  map[string]int32
	prefixes map[string]string // by tag handle
}

func outlinedDocuments(text []byte) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		p := &outliner{scanner: newScanner(string(text)), outline: new(outline), anchors: make(map[string]int32)}
		for first := true; p.err == nil; first = false {
			for !first && p.sees(documentEnd) {
				p.next()
			}
			if p.sees(streamEnd) {
				break
			}
			line, root := p.peek().line, p.count
			if p.document(first); p.err == nil && !yield(Document{line, p.node(root)}, nil) {
				return
			}
		}
		if p.err != nil {
			yield(Document{}, p.err)
		}
	}
}

func (p *outliner) document(first bool) {
	if p.prefixes = nil; first && !p.sees(directive, documentStart) {
		p.value(false)
		return
	}
	for p.prefixes = make(map[string]string); p.sees(directive); p.next() {
		switch words := strings.Fields(p.peek().text); {
		case len(words) > 2 && words[0] == "%TAG":
			p.prefixes[words[1]], _ = url.PathUnescape(words[2])
		case words[0] != "%YAML":
			p.fail("found unknown directive name")
		}
	}
	p.expect(documentStart, "did not find expected <document start>")
	p.valueUnless(false, directive, documentStart, documentEnd, streamEnd)
}

func (p *outliner) expect(kind tokenKind, complaint string) {
	if line := p.peek().line; !p.take(kind) {
		p.failAt(line, complaint)
	}
}

func (p *outliner) add(kind yaml.Kind, line int) *item {
	if p.count%pageSize == 0 {
		p.pages = append(p.pages, new([pageSize]item))
	}
	it := p.item(p.count)
	it.kind, it.line = uint8(kind), int32(line)
	p.count++
	return it
}

// valueUnless reads a node, or adds a null if one of some tokens comes first.
func (p *outliner) valueUnless(inBlockMap bool, ends ...tokenKind) {
	if p.sees(ends...) {
		p.add(yaml.ScalarNode, p.lastLine)
	} else {
		p.value(inBlockMap)
	}
}

// value reads a node. Only in a block map may a list have no indent of its own.
func (p *outliner) value(inBlockMap bool) {
	it := p.add(yaml.ScalarNode, p.peek().line)
	if p.sees(alias) {
		name := p.next().text
		target, known := p.anchors[name]
		if it.kind, it.from = uint8(yaml.AliasNode), target; !known {
			p.fail("unknown anchor '" + name + "' referenced")
		}
		return
	}
	anchored, tagged := false, false
	for !anchored && p.sees(anchor) || !tagged && p.sees(tag) {
		if t := p.next(); t.kind == anchor {
			anchored, p.anchors[t.text] = true, p.count-1
		} else {
			tagged, it.tag = true, p.resolveTag(t.text)
		}
	}
	switch {
	case p.sees(plain, quoted):
		p.scalar(it, p.next())
	case inBlockMap && p.sees(blockEntry):
		p.blockList(it)
	case p.take(blockList):
		p.blockList(it)
		p.expect(blockEnd, "did not find expected '-' indicator")
	case p.take(blockMap):
		for p.take(key) {
			p.pair(true, key, value, blockEnd)
		}
		p.expect(blockEnd, "did not find expected key")
		p.close(it, yaml.MappingNode)
	case p.take('['):
		p.flow(']', p.flowItem)
		p.close(it, yaml.SequenceNode)
	case p.take('{'):
		p.flow('}', p.flowPair)
		p.close(it, yaml.MappingNode)
	case !anchored && !tagged:
		p.failAt(p.peek().line, "did not find expected node content")
	}
}

func (p *outliner) close(it *item, kind yaml.Kind) { it.kind, it.to = uint8(kind), p.count }

func (p *outliner) scalar(it *item, t token) {
	it.from = int32(p.values.Len())
	p.values.WriteString(t.text)
	it.to = int32(p.values.Len())
	if it.tag == noTag && t.kind == quoted {
		it.tag = stringTag
	} else if it.tag == noTag && t.text == "<<" {
		it.tag = mergeTag
	}
}

func (p *outliner) blockList(it *item) {
	for p.take(blockEntry) {
		p.valueUnless(false, blockEntry, key, value, blockEnd)
	}
	p.close(it, yaml.SequenceNode)
}

// pair reads what follows a key token.
func (p *outliner) pair(inBlockMap bool, ends ...tokenKind) {
	p.valueUnless(inBlockMap, ends...)
	if p.take(value) {
		p.valueUnless(inBlockMap, ends...)
	} else {
		p.add(yaml.ScalarNode, p.peek().line)
	}
}

func (p *outliner) flow(end tokenKind, entry func()) {
	for more := true; more && !p.sees(end); more = p.take(',') {
		entry()
	}
	p.expect(end, "did not find expected ',' or '"+string(rune(end))+"'")
}

func (p *outliner) flowItem() {
	if !p.take(key) {
		p.value(false)
		return
	}
	it := p.add(yaml.MappingNode, p.lastLine)
	p.pair(false, value, ',', ']')
	p.close(it, yaml.MappingNode)
}

func (p *outliner) flowPair() {
	if p.take(key) {
		p.pair(false, value, ',', '}')
	} else {
		p.value(false)
		p.add(yaml.ScalarNode, p.peek().line)
	}
}

func (p *outliner) resolveTag(text string) uint8 {
	handle := "!"
	if name := strings.TrimLeft(text[1:], wordCharacters); strings.HasPrefix(name, "!") {
		handle = text[:len(text)-len(name)+1]
	}
	prefix, declared := p.prefixes[handle]
	suffix := text[len(handle):]
	switch {
	case strings.HasPrefix(text, "!<"):
		prefix, suffix = "", strings.TrimSuffix(text[2:], ">")
	case declared && text != "!":
	case handle == "!":
		prefix = "!"
	case handle == "!!":
		prefix = coreTags
	default:
		p.fail("found undefined tag handle")
	}
	suffix, _ = url.PathUnescape(suffix)
	name := prefix[:min(len(prefix), 2*len(coreTags))] + suffix // no longer one is known
	if name == "!" {
		return noTag
	} else if core, ok := strings.CutPrefix(name, coreTags); ok {
		name = "!!" + core
	}
	if i := slices.Index(tags, name); i > 0 {
		return uint8(i)
	}
	return uint8(len(tags) - 1)
}
