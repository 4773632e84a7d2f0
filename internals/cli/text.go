package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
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
