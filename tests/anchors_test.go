package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

// anchors returns the fragments by which GitHub links to a page's headings.
func anchors(c *C, page string) (fragments []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	heading := regexp.MustCompile(`(?m)^#+ (.*)`)
	for _, match := range heading.FindAllStringSubmatch(string(must(os.ReadFile(page))(c)), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		fragments = append(fragments, strings.ReplaceAll(words, " ", "-"))
	}
	return fragments
}

func (*docsSuite) TestLinksLeadToHeadings(c *C) {
	link := regexp.MustCompile(`\]\(([^):#]*)#([^)]*)\)`)
	for _, page := range pages(c) {
		for _, match := range link.FindAllStringSubmatch(string(must(os.ReadFile(page))(c)), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if known := anchors(c, target); !slices.Contains(known, match[2]) {
				c.Errorf("%s links to #%s of %s, which has only %q", page, match[2], target, known)
			}
		}
	}
}
