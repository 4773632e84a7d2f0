package process

import (
	"os"
	"path/filepath"

	"gopkg.in/check.v1"
)

func (s *processSuite) TestALookupPassesEveryDirectoryAndLinkOnTheWay(c *check.C) {
	root, err := filepath.EvalSymlinks(c.MkDir())
	c.Assert(err, check.IsNil)
	install(c, root+"/local/python", "")
	install(c, root+"/remote/below/python", "")
	for link, target := range map[string]string{
		"remote/python":  root + "/local/python",
		"local/absolute": root + "/remote/python",
		"local/relative": "../remote/python",
		"local/near":     "python",
		"local/dir":      "../remote/below",
		"local/loop":     "loop",
	} {
		c.Assert(os.Symlink(target, root+"/"+link), check.IsNil)
	}
	isRemote := func(step string) bool { return step == root+"/remote" }
	for path, passesRemote := range map[string]bool{
		"remote":                  true,
		"remote/below/python":     true,
		"remote/python":           true,
		"remote/../local/python":  true,
		"local/absolute":          true,
		"local/relative":          true,
		"local/dir/python":        true,
		"local/python":            false,
		"local/near":              false,
		"local/loop":              false,
		"local/missing":           false,
		"local//./../local/near/": false,
	} {
		c.Check(leadsThrough(root+"/"+path, isRemote), check.Equals, passesRemote, check.Commentf("%s", path))
	}
}
