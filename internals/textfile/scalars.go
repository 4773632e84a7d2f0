package textfile

import (
	"strings"

	"gopkg.in/yaml.v3"
)

// The scanner finds where a scalar ends. Escapes and folding are left to yaml.v3.

// decode returns the value of the one scalar in source, which may be in a list.
func (s *scanner) decode(source string, line int) string {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(source), &document); err != nil {
		_, cause := ExplainYAML(nil, err)
		s.failAt(line, cause)
	}
	n := &document
	for len(n.Content) > 0 {
		n = n.Content[0]
	}
	return n.Value
}

func (s *scanner) scanPlain() string {
	from, end := s.mark, s.mark
	for !s.atDocumentMarker() && !s.at(0, "#") {
		for !s.atSpace(0) && (!s.at(0, ":") || !s.atSpace(1)) && (s.level() == 0 || !s.at(0, ",?[]{}")) {
			s.advance()
			end = s.mark
		}
		if s.skip(" \t"+lineBreaks) == "" || s.level() == 0 && s.column <= s.indent() {
			break
		}
	}
	// What follows is left to skipSpace, which knows an indent.
	s.mark = end
	if rest := strings.TrimLeft(s.rest(), " \t"); s.level() > 0 && strings.TrimLeft(rest, lineBreaks) != rest {
		s.keyAllowed = true
	}
	text := s.text[from.offset:end.offset]
	if from.line == end.line {
		return text
	}
	// It folds as it would in single quotes.
	return s.decode("'"+strings.ReplaceAll(text, "'", "''")+"'", from.line)
}

func (s *scanner) scanQuoted() string {
	from, quote, simple := s.mark, s.rest()[:1], true
	for s.advance(); s.rest() != ""; s.advance() {
		if quote == `"` && s.at(0, `\`) || quote == "'" && strings.HasPrefix(s.rest(), "''") {
			simple = false
			s.advance()
		} else if s.at(0, quote) {
			s.advance()
			if simple && from.line == s.line {
				return s.text[from.offset+1 : s.offset-1]
			}
			return s.decode(s.text[from.offset:s.offset], from.line)
		}
	}
	s.failAt(from.line, "found unexpected end of stream")
	return ""
}

func (s *scanner) scanBlockScalar() string {
	from, indent := s.mark, 0
	s.advance()
	if digit := strings.Trim(s.skip("+-123456789"), "+-"); digit != "" {
		indent = max(s.indent(), 0) + int(digit[0]-'0')
	}
	for widest := 0; s.rest() != ""; {
		s.skipLine()
		s.advance()
		start := s.mark
		widest = max(widest, len(s.skip(" ")))
		if s.at(0, lineBreaks) {
			continue
		}
		if indent == 0 {
			indent = max(widest, s.indent()+1, 1)
		}
		if s.column < indent {
			s.mark = start
			break
		}
	}
	parent := ""
	if s.indent() >= 0 {
		parent = strings.Repeat(" ", s.indent()) + "- "
	}
	return s.decode(parent+s.text[from.offset:s.offset], from.line)
}
