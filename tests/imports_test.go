package tests

import (
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

// importsSuite tests that the packages' imports follow the order in docs/architecture.md.
type importsSuite struct{}

var _ = suite(&importsSuite{})

const module = "github.com/pebble/pebble/"

// importLevels lists the levels of packages from the top down. A package may import only from levels below its
// own.
var importLevels = [][]string{
	{"cmd/pebble"},
	{"internals/cli"},
	{"internals/takeover"},
	{"internals/daemon"},
	{"internals/overlord"},
	// This pattern matches the managers, but not the package "state" itself.
	{"internals/overlord/?*state"},
	{"internals/overlord/state", "internals/supervise", "internals/outbound"},
	{"internals/sockets", "internals/checkrules"},
	{
		"internals/plan", "internals/process", "internals/servicelog", "internals/store",
		"internals/files", "internals/envfile", "internals/sdnotify", "internals/safepath", "internals/proxy",
	},
	{
		"internals/account", "internals/logger", "internals/proc", "internals/cgroup",
		"internals/textfile", "internals/version", "internals/testutil",
	},
	{"client", "internals/phrase", "internals/pathguard", "internals/sorting"},
	{"client/formdata"},
}

func levelOf(c *C, pkg string) int {
	i := slices.IndexFunc(importLevels, func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return must(path.Match(pattern, pkg))(c) })
	})
	c.Assert(i, Not(Equals), -1, Commentf("%s needs a place in importLevels", pkg))
	return i
}

// importsByPackage maps each package, named without the module's prefix, to its imports outside tests.
func importsByPackage(c *C) map[string][]string {
	const format = `{{.ImportPath}} {{join .Imports " "}}`
	list := exec.Command("go", "list", "-f", format, "../cmd/...", "../internals/...", "../client/...")
	imports := make(map[string][]string)
	for line := range strings.Lines(string(must(list.Output())(c))) {
		fields := strings.Fields(line)
		imports[strings.TrimPrefix(fields[0], module)] = fields[1:]
	}
	return imports
}

func (*importsSuite) TestImportsPointDown(c *C) {
	for pkg, imports := range importsByPackage(c) {
		own := levelOf(c, pkg)
		for _, imported := range imports {
			if imported, ours := strings.CutPrefix(imported, module); ours {
				c.Check(levelOf(c, imported) > own, Equals, true, Commentf("%s imports %s", pkg, imported))
			}
			// Package process reaps every child, so exec.Cmd.Wait anywhere else would lose the child's exit status.
			c.Check(imported == "os/exec" && pkg != "internals/process", Equals, false,
				Commentf("%s imports os/exec", pkg))
		}
	}
}

func (*importsSuite) TestTheArchitecturePageNamesEveryPackage(c *C) {
	page := string(must(os.ReadFile("../docs/architecture.md"))(c))
	for pkg := range importsByPackage(c) {
		c.Check(strings.Contains(page, strings.TrimPrefix(pkg, "internals/")+"`"), Equals, true, Commentf("%s", pkg))
	}
}
