package cli

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// quoteMark begins each line of a service's own output.
const quoteMark = "| "

// nextGlyph measures the character or the colour code that begins s, in bytes and in columns.
func nextGlyph(s string) (size, columns int) {
	if strings.HasPrefix(s, "\x1b[") {
		return max(1, strings.IndexByte(s, 'm')+1), 0
	}
	r, size := utf8.DecodeRuneInString(s)
	switch kind := width.LookupRune(r).Kind(); {
	case r >= 0x300 && unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		return size, 0
	case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
		return size, 2
	}
	return size, 1
}

// displayWidth is how many columns of a terminal s takes.
func displayWidth(s string) (total int) {
	for s != "" {
		size, columns := nextGlyph(s)
		s, total = s[size:], total+columns
	}
	return total
}

func pad(s string, columns int) string {
	return s + strings.Repeat(" ", max(0, columns-displayWidth(s)))
}

// fit is wrap for a terminal: it also breaks a word that is longer than a line.
// The rest of a quoted line stays behind the mark.
func fit(text string, limit int) (lines []string) {
	for paragraph := range strings.SplitSeq(strings.ReplaceAll(text, "\t", "    "), "\n") {
		var mark string
		if rest, quoted := strings.CutPrefix(paragraph, quoteMark); quoted {
			mark, paragraph = quoteMark, rest
		}
		room := limit - len(mark)
		for _, line := range wrap(paragraph, room) {
			for i, used := 0, 0; i < len(line); {
				size, columns := nextGlyph(line[i:])
				if used > 0 && used+columns > room {
					lines, line, i, used = append(lines, mark+line[:i]), line[i:], 0, 0
				}
				i, used = i+size, used+columns
			}
			lines = append(lines, mark+line)
		}
	}
	return lines
}

// quote marks a service's output as its own, and makes it safe.
func quote(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		lines = append(lines, quoteMark+escapeLines(strings.TrimRight(line, "\r\n")))
	}
	return strings.Join(lines, "\n")
}
