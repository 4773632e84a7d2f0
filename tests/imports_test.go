package tests

import (
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

type importsSuite struct{}

var _ = suite(&importsSuite{})

const module = "github.com/pebble/pebble/"

// strata runs from the top down. A package imports only from strata below its own.
var strata = [][]string{
	{"cmd/pebble"},
	{"internals/cli"},
	{"internals/takeover"},
	{"internals/daemon"},
	{"internals/overlord"},
	{"internals/overlord/?*state"}, // the managers
	{"internals/overlord/state", "internals/supervise", "internals/outbound"},
	{"internals/sockets"},
	{"internals/plan", "internals/process", "internals/servicelog", "internals/store", "internals/files", "internals/envfile", "internals/sdnotify"},
	{"internals/account", "internals/logger", "internals/proc", "internals/cgroup", "internals/textfile", "internals/version", "internals/testutil"},
	{"client", "internals/phrase", "internals/pathguard"},
	{"client/formdata"},
}

func stratumOf(c *C, pkg string) int {
	i := slices.IndexFunc(strata, func(patterns []string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return must(path.Match(pattern, pkg))(c) })
	})
	c.Assert(i, Not(Equals), -1, Commentf("%s needs a place in strata", pkg))
	return i
}

// importsByPackage leaves out tests, and the module's own prefix.
func importsByPackage(c *C) map[string][]string {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "../cmd/...", "../internals/...", "../client/...")
	imports := make(map[string][]string)
	for line := range strings.Lines(string(must(list.Output())(c))) {
		fields := strings.Fields(line)
		imports[strings.TrimPrefix(fields[0], module)] = fields[1:]
	}
	return imports
}

func (*importsSuite) TestImportsPointDown(c *C) {
	for pkg, imports := range importsByPackage(c) {
		own := stratumOf(c, pkg)
		for _, imported := range imports {
			if imported, ours := strings.CutPrefix(imported, module); ours {
				c.Check(stratumOf(c, imported) > own, Equals, true, Commentf("%s imports %s", pkg, imported))
			}
			// Its Wait would lose the race against the reaper.
			c.Check(imported == "os/exec" && pkg != "internals/process", Equals, false, Commentf("%s imports os/exec", pkg))
		}
	}
}

func (*importsSuite) TestTheArchitecturePageNamesEveryPackage(c *C) {
	page := string(must(os.ReadFile("../docs/architecture.md"))(c))
	for pkg := range importsByPackage(c) {
		c.Check(strings.Contains(page, strings.TrimPrefix(pkg, "internals/")+"`"), Equals, true, Commentf("%s", pkg))
	}
}
