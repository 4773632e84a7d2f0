package tests

import (
	"os"
	"path/filepath"
	"regexp"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// docsSuite tests the manual: its layers are valid, and its links lead somewhere. guidesSuite follows the guides.
type docsSuite struct{ fixture }

var _ = suite(&docsSuite{})

// pages returns the path of every page of the manual, and of the examples' READMEs.
func pages(c *C) (paths []string) {
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md", "../examples/*/*.md"} {
		paths = append(paths, must(filepath.Glob(pattern))(c)...)
	}
	return paths
}

// codeBlocks returns the fenced blocks of one language in a page.
func codeBlocks(c *C, page, language string) (blocks []string) {
	block := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
	for _, match := range block.FindAllStringSubmatch(string(must(os.ReadFile(page))(c)), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func (s *docsSuite) TestEveryLayerIsValid(c *C) {
	d := s.newDaemon(c, "")
	count := 0
	isLayer := regexp.MustCompile(`(?m)^(services|checks|log-targets|workloads|pairing):`)
	for _, page := range pages(c) {
		for _, block := range codeBlocks(c, page, "yaml") {
			if !isLayer.MatchString(block) {
				continue
			}
			count++
			_, stderr, code := d.tryCLI("validate", "--strict", d.write("layer.yaml", block))
			c.Check(code, Equals, 0, Commentf("%s: %s", page, stderr))
		}
	}
	c.Check(count, testutil.Above, 30)
}

func (s *docsSuite) TestLinksLeadSomewhere(c *C) {
	link := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	for _, page := range pages(c) {
		for _, match := range link.FindAllStringSubmatch(string(must(os.ReadFile(page))(c)), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), match[1]))
			c.Check(err, IsNil, Commentf("in %s", page))
		}
	}
}
