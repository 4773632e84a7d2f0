package textfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxDepth = 10000
	// maxKeyLength is how many characters a key may have, unless "?" announces it.
	maxKeyLength = 1024

	wordCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	tagCharacters  = wordCharacters + ";/?:@&=+$,.!~*'()[]%"
	lineBreaks     = "\n\u0085\u2028\u2029"
)

// tokenKind is one of these, or one of the characters "[]{},".
type tokenKind byte

const (
	streamEnd tokenKind = iota
	directive
	documentStart
	documentEnd
	blockList
	blockMap
	blockEnd
	blockEntry
	key
	value
	alias
	anchor
	tag
	plain
	quoted // or a block scalar
)

type token struct {
	kind  tokenKind
	text  string
	line  int
	level int // how many brackets are open
}

// mark is a place in the text. Only the offset is in bytes.
type mark struct{ offset, line, column int }

// candidate is where a key began, should a ":" follow on its line.
type candidate struct {
	mark
	number             int // of its first token
	possible, required bool
}

// scanner cuts YAML into tokens. After an error it gives only streamEnd.
type scanner struct {
	text string
	mark
	err error

	queue    []token
	taken    int
	lastLine int // of the last token taken

	indents    []int       // the columns of the open blocks
	candidates []candidate // one outside brackets, and one inside each
	keyAllowed bool
}

func newScanner(text string) scanner {
	s := scanner{text: text, mark: mark{line: 1}, indents: []int{-1}, candidates: make([]candidate, 1), keyAllowed: true}
	if i := strings.IndexFunc(text, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' || 0x7f <= r && r < 0xa0 && r != 0x85 || r == 0xfffe || r == 0xffff
	}); i >= 0 {
		s.failAt(1+strings.Count(text[:i], "\n"), "control characters are not allowed")
	}
	return s
}

func (s *scanner) fail(cause string) { s.failAt(s.line, cause) }

func (s *scanner) failAt(line int, cause string) {
	if s.err == nil {
		s.err = fmt.Errorf("yaml: line %d: %s", line, cause)
	}
}

// peek reads on until it is known whether the next token begins a key.
func (s *scanner) peek() token {
	for s.err == nil {
		if len(s.queue) > 0 {
			head := s.queue[0]
			if head.level > s.level() || s.candidates[head.level].number != s.taken || !s.stillPossible(&s.candidates[head.level]) {
				return head
			}
		}
		s.scan()
	}
	return token{}
}

func (s *scanner) next() token {
	t := s.peek()
	if t.kind != streamEnd {
		s.queue, s.taken, s.lastLine = s.queue[1:], s.taken+1, t.line
	}
	return t
}

func (s *scanner) sees(kinds ...tokenKind) bool { return slices.Contains(kinds, s.peek().kind) }

func (s *scanner) take(kind tokenKind) bool { return s.sees(kind) && s.next().kind == kind }

func (s *scanner) level() int   { return len(s.candidates) - 1 }
func (s *scanner) indent() int  { return s.indents[len(s.indents)-1] }
func (s *scanner) rest() string { return s.text[s.offset:] }

// at reports whether the character n bytes ahead is one of some.
func (s *scanner) at(n int, characters string) bool {
	r, size := utf8.DecodeRuneInString(s.text[min(s.offset+n, len(s.text)):])
	return size > 0 && strings.ContainsRune(characters, r)
}

func (s *scanner) atSpace(n int) bool { return s.offset+n >= len(s.text) || s.at(n, " \t"+lineBreaks) }

func (s *scanner) atDocumentMarker() bool {
	return s.column == 0 && (strings.HasPrefix(s.rest(), "---") || strings.HasPrefix(s.rest(), "...")) && s.atSpace(3)
}

func (s *scanner) advance() {
	if s.column++; s.at(0, lineBreaks) {
		s.line, s.column = s.line+1, 0
	}
	_, size := utf8.DecodeRuneInString(s.rest())
	s.offset += size
}

func (s *scanner) skip(characters string) string {
	from := s.offset
	for s.at(0, characters) {
		s.advance()
	}
	return s.text[from:s.offset]
}

func (s *scanner) skipLine() {
	for s.rest() != "" && !s.at(0, lineBreaks) {
		s.advance()
	}
}

// skipSpace passes comments too. It takes a tab anywhere but in an indent.
func (s *scanner) skipSpace() {
	for {
		blanks := s.skip(" \t")
		if s.at(0, "#") {
			s.skipLine()
		}
		if s.skip(lineBreaks) == "" {
			if s.level() == 0 && s.keyAllowed && s.rest() != "" && strings.Contains(blanks, "\t") {
				s.fail("found character that cannot start any token")
			}
			return
		}
		s.keyAllowed = s.keyAllowed || s.level() == 0
	}
}

func (s *scanner) stillPossible(c *candidate) bool {
	if c.line < s.line || c.column+maxKeyLength < s.column {
		s.dismiss(c)
	}
	return c.possible
}

func (s *scanner) dismiss(c *candidate) {
	if c.possible && c.required {
		s.failAt(c.line, "could not find expected ':'")
	}
	c.possible = false
}

// here is the candidate for a key that would begin with the next token.
func (s *scanner) here() candidate {
	return candidate{s.mark, s.taken + len(s.queue), true, s.level() == 0 && s.indent() == s.column}
}

// open begins a block at a token, if that is further in than the last block.
func (s *scanner) open(kind tokenKind, at candidate) {
	if s.level() == 0 && s.indent() < at.column {
		s.indents = append(s.indents, at.column)
		s.queue = slices.Insert(s.queue, at.number-s.taken, token{kind: kind, line: at.line})
	}
}

func (s *scanner) closeTo(column int) {
	for s.level() == 0 && s.indent() > column {
		s.indents, s.queue = s.indents[:len(s.indents)-1], append(s.queue, token{kind: blockEnd, line: s.line})
	}
}

// scan queues at least one token, or fails.
func (s *scanner) scan() {
	s.skipSpace()
	s.closeTo(s.column)
	t, inFlow := token{line: s.line, level: s.level()}, s.level() > 0
	switch {
	case s.rest() == "" || s.atDocumentMarker() || s.column == 0 && s.at(0, "%"):
		t.kind, t.text = s.scanBoundary()
	case s.at(0, "-") && s.atSpace(1), s.at(0, "?:") && (inFlow || s.atSpace(1)):
		t.kind = s.scanIndicator()
	case s.at(0, "]},"):
		s.dismiss(&s.candidates[t.level])
		t.kind = tokenKind(s.text[s.offset])
		if s.keyAllowed = t.kind == ','; inFlow && t.kind != ',' {
			s.candidates = s.candidates[:t.level]
		}
		s.advance()
	case s.at(0, "|>") && !inFlow:
		s.dismiss(&s.candidates[0])
		t.kind, t.text, s.keyAllowed = quoted, s.scanBlockScalar(), true
	default:
		if s.keyAllowed {
			s.dismiss(&s.candidates[t.level])
			s.candidates[t.level], s.keyAllowed = s.here(), false
		}
		t.kind, t.text = s.scanNode()
	}
	if s.queue = append(s.queue, t); max(s.level(), len(s.indents)-1) > maxDepth {
		s.fail(fmt.Sprint("exceeded max depth of ", maxDepth))
	}
}

// scanBoundary reads what stands between documents.
func (s *scanner) scanBoundary() (tokenKind, string) {
	s.closeTo(-1)
	for i := range s.candidates {
		s.dismiss(&s.candidates[i])
	}
	rest := s.rest()
	switch s.keyAllowed = false; {
	case rest == "":
		return streamEnd, ""
	case rest[0] == '%':
		s.skipLine()
		return directive, strings.TrimSuffix(rest, s.rest())
	case s.skip(rest[:1]) == "---":
		return documentStart, ""
	}
	return documentEnd, ""
}

// scanIndicator reads a "-", a "?" or a ":".
func (s *scanner) scanIndicator() tokenKind {
	defer s.advance()
	kind, block, c := value, blockMap, &s.candidates[s.level()]
	switch {
	case s.at(0, "-"):
		kind, block = blockEntry, blockList
	case s.at(0, "?"):
		kind = key
	case s.stillPossible(c):
		s.queue = slices.Insert(s.queue, c.number-s.taken, token{kind: key, line: c.line})
		s.open(blockMap, *c)
		c.possible, s.keyAllowed = false, false
		return value
	}
	if s.level() == 0 && !s.keyAllowed {
		s.fail(fmt.Sprintf("%q is not allowed in this context", s.rest()[:1]))
	}
	s.open(block, s.here())
	s.dismiss(c)
	s.keyAllowed = s.level() == 0
	return kind
}

// scanNode reads a token that a key can begin with.
func (s *scanner) scanNode() (tokenKind, string) {
	from := s.offset
	switch c := s.text[from]; c {
	case '[', '{':
		s.candidates, s.keyAllowed = append(s.candidates, candidate{}), true
		s.advance()
		return tokenKind(c), ""
	case '*', '&':
		s.advance()
		name := s.skip(wordCharacters)
		if name == "" || !s.atSpace(0) && !s.at(0, "?:,]}%@`") {
			s.fail("did not find expected alphabetic or numeric character")
		}
		if c == '*' {
			return alias, name
		}
		return anchor, name
	case '!':
		if s.skip(tagCharacters) == "!" && s.at(0, "<") {
			s.skip(tagCharacters + "<>")
		}
		if !s.atSpace(0) {
			s.fail("did not find expected whitespace or line break")
		}
		return tag, s.text[from:s.offset]
	case '\'', '"':
		return quoted, s.scanQuoted()
	case '|', '>', '%', '@', '`':
		s.fail("found character that cannot start any token")
	}
	return plain, s.scanPlain()
}
