// Package phrase has helpers for wording messages: counts, lists, abridged text and concise errors.
package phrase

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// Abridge returns text, cut after limit bytes if it is longer. It never splits a character, and it marks
// the cut with "...".
func Abridge(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

// Copy names one copy of a service, such as "web#2". A nil replica stands for a service without replicas, which
// keeps its plain name.
func Copy(service string, replica *int) string {
	if replica == nil {
		return service
	}
	return service + "#" + strconv.Itoa(*replica)
}

// Copies names some copies of a service by their sorted numbers, such as "copy 2" or "copies 0-3, 7".
func Copies(numbers []int) string {
	if len(numbers) == 1 {
		return "copy " + strconv.Itoa(numbers[0])
	}
	var runs []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		run := strconv.Itoa(numbers[first])
		if last > first {
			run += "-" + strconv.Itoa(numbers[last])
		}
		runs = append(runs, run)
		first = last + 1
	}
	return "copies " + strings.Join(runs, ", ")
}

// Count returns a number with the right form of its noun, such as "1 identity" or "2 identities".
func Count(n int, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + several
}

// Join lists words as a sentence does: "a, b or c".
func Join(words []string, conjunction string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// WithoutPath drops the operation and the path from a file's error. It is for a message that already names
// the file, or that must not show the name of a temporary file.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Ports lists the lowest few of some port numbers in a sentence, such as "80, 90 and 4443".
func Ports(ports []int) string {
	const most = 8
	var words []string
	for _, port := range slices.Compact(slices.Sorted(slices.Values(ports))) {
		words = append(words, strconv.Itoa(port))
	}
	if len(words) > most {
		words = append(words[:most], "more")
	}
	return Join(words, "and")
}
