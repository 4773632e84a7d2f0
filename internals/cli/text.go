package cli

// This file escapes, measures and wraps text for a terminal.

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// escape makes untrusted text safe to show on one line. Any character that could move the cursor or reorder
// the line, and any invalid byte, is written as an escape sequence, as in a Go string.
//
// It has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func escape(s string) string { return escapeExcept(s, "") }

// escapeLines is like escape, but keeps newlines and tabs, for text that may have several lines.
func escapeLines(s string) string { return escapeExcept(s, "\n\t") }

// escapeExcept is like escape, but leaves the characters in keep as they are.
func escapeExcept(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		isUnsafe := isControl(r) && !strings.ContainsRune(keep, r)
		if invalid || isUnsafe {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// isControl reports whether r is a control character, changes the direction of text, or separates lines or
// paragraphs.
func isControl(r rune) bool {
	if r <= unicode.MaxLatin1 {
		return unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// firstBytes and lastBytes keep at most n bytes from the start or the end of s. They never keep part of a
// character.
func firstBytes(s string, n int) string { return strings.ToValidUTF8(s[:max(0, min(n, len(s)))], "") }

func lastBytes(s string, n int) string { return strings.ToValidUTF8(s[max(0, len(s)-n):], "") }

// wrap breaks each line of text at spaces, to fit width. A word that is longer than width is left whole.
func wrap(text string, width int) []string {
	var lines []string
	for paragraph := range strings.SplitSeq(text, "\n") {
		var line string
		for i, word := range strings.Split(paragraph, " ") {
			switch {
			case i == 0:
				line = word
			case displayWidth(line)+1+displayWidth(word) > width:
				lines = append(lines, line)
				line = word
			default:
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// byteSize formats a file's size. It is exact up to 5000B, and above that has three digits: 5.00kB, 12.3kB,
// 100MB.
func byteSize(size int64) string {
	if size <= 5000 {
		return strconv.FormatInt(size, 10) + "B"
	}
	scaled := float64(size) / 1000
	prefixes := "kMGTPE"
	for scaled >= 999.5 {
		scaled /= 1000
		prefixes = prefixes[1:]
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

// quoteMark begins each line of a service's own output.
const quoteMark = "| "

// nextGlyph measures the character or the colour sequence at the start of s, in bytes and in terminal
// columns.
func nextGlyph(s string) (size, columns int) {
	if strings.HasPrefix(s, "\x1b[") {
		return max(1, strings.IndexByte(s, 'm')+1), 0
	}
	r, size := utf8.DecodeRuneInString(s)
	kind := width.LookupRune(r).Kind()
	switch {
	case r >= 0x300 && unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		// Combining marks and format characters take no room of their own.
		return size, 0
	case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
		return size, 2
	}
	return size, 1
}

// displayWidth returns how many columns of a terminal s takes.
func displayWidth(s string) (total int) {
	for s != "" {
		size, columns := nextGlyph(s)
		s = s[size:]
		total += columns
	}
	return total
}

// pad appends spaces to s until it takes the given number of columns.
func pad(s string, columns int) string {
	return s + strings.Repeat(" ", max(0, columns-displayWidth(s)))
}

// fit wraps text for a terminal. Unlike wrap, it also breaks a word that is longer than a line. If a line
// begins with quoteMark, so does each of its continuations.
func fit(text string, limit int) (lines []string) {
	for paragraph := range strings.SplitSeq(strings.ReplaceAll(text, "\t", "    "), "\n") {
		var mark string
		if rest, quoted := strings.CutPrefix(paragraph, quoteMark); quoted {
			mark = quoteMark
			paragraph = rest
		}
		room := limit - len(mark)
		for _, line := range wrap(paragraph, room) {
			for i, used := 0, 0; i < len(line); {
				size, columns := nextGlyph(line[i:])
				if used > 0 && used+columns > room {
					lines = append(lines, mark+line[:i])
					line = line[i:]
					i, used = 0, 0
				}
				i += size
				used += columns
			}
			lines = append(lines, mark+line)
		}
	}
	return lines
}

// quote escapes a service's output, and begins each line with quoteMark, so that it cannot be mistaken for
// the CLI's own words.
func quote(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		lines = append(lines, quoteMark+escapeLines(strings.TrimRight(line, "\r\n")))
	}
	return strings.Join(lines, "\n")
}
