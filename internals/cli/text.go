package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// escape makes users' text safe to show on one line: whatever could move the
// cursor or reorder the line is written as Go would quote it.
func escape(s string) string { return escapeExcept(s, "") }

// escapeLines is escape for text that may have several lines.
func escapeLines(s string) string { return escapeExcept(s, "\n\t") }

func escapeExcept(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if invalid || isControl(r) && !strings.ContainsRune(keep, r) {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// firstBytes and lastBytes keep at most n bytes of s, and no part of a character.
func firstBytes(s string, n int) string { return strings.ToValidUTF8(s[:max(0, min(n, len(s)))], "") }

func lastBytes(s string, n int) string { return strings.ToValidUTF8(s[max(0, len(s)-n):], "") }

// wrap breaks each line of text at spaces, to fit width where its words allow.
func wrap(text string, width int) []string {
	var lines []string
	for paragraph := range strings.SplitSeq(text, "\n") {
		var line string
		for i, word := range strings.Split(paragraph, " ") {
			switch {
			case i == 0:
				line = word
			case displayWidth(line)+1+displayWidth(word) > width:
				lines, line = append(lines, line), word
			default:
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// byteSize is exact up to 5000B, and then has three digits: 5.00kB, 12.3kB, 100MB.
func byteSize(size int64) string {
	if size <= 5000 {
		return strconv.FormatInt(size, 10) + "B"
	}
	scaled, prefixes := float64(size)/1000, "kMGTPE"
	for scaled >= 999.5 {
		scaled, prefixes = scaled/1000, prefixes[1:]
	}
	decimals := 0
	switch {
	case scaled < 9.995:
		decimals = 2
	case scaled < 99.95:
		decimals = 1
	}
	return fmt.Sprintf("%.*f%cB", decimals, scaled, prefixes[0])
}

// mapped returns what f makes of each item.
func mapped[T, R any](items []T, f func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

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

// filtered returns the items that keep accepts. It is never nil.
func filtered[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(append([]T{}, items...), func(item T) bool { return !keep(item) })
}
