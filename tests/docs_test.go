package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

// docsSuite tests the manual: its commands run, its layers are valid, and its links lead somewhere.
type docsSuite struct{ fixture }

var _ = suite(&docsSuite{})

// pages returns the path of every page of the manual, and of the examples' READMEs.
func pages(c *C) (paths []string) {
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../examples/*/*.md"} {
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

func (s *docsSuite) TestGettingStarted(c *C) {
	d := s.newDaemon(c, "")
	script := strings.Join(codeBlocks(c, "../docs/getting-started.md", "sh"), "")
	shell := exec.Command("sh", "-ec", `trap 'kill "$daemon" 2>/dev/null || true' EXIT`+"\n"+script)
	shell.Env = append(slices.Clone(d.env), "TMPDIR="+d.work, "PATH="+filepath.Dir(pebbleBinary)+":"+os.Getenv("PATH"))
	output, err := shell.CombinedOutput()
	c.Assert(err, IsNil, Commentf("%s", output))
	c.Check(string(output), Matches, `(?s).*ok\n.*listening on 127.0.0.1:18080`+
		`.*stale: check.web-up, command, ports.http.*18081 .*listening.*config changed.*`)
}

func (s *docsSuite) TestEveryLayerIsValid(c *C) {
	d := s.newDaemon(c, "")
	count := 0
	isLayer := regexp.MustCompile(`(?m)^(services|checks|log-targets|workloads|pairing):`)
	for _, page := range pages(c) {
		// A layer that is not valid alone may merge into another, so it is checked on top of the page's earlier
		// layers.
		var earlier []string
		for _, block := range codeBlocks(c, page, "yaml") {
			if !isLayer.MatchString(block) {
				continue
			}
			count++
			file := d.write(strings.Repeat("x", len(earlier)+1)+".yaml", block)
			earlier = append(earlier, file)
			if _, _, code := d.tryCLI("validate", file); code != 0 {
				_, stderr, code := d.tryCLI(append([]string{"validate"}, earlier...)...)
				c.Check(code, Equals, 0, Commentf("%s: %s", page, stderr))
			}
		}
	}
	c.Check(count, testutil.Above, 5)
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
