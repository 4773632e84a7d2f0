package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"gopkg.in/check.v1"
)

func Test(t *testing.T) { check.TestingT(t) }

type killsSuite struct{}

var _ = check.Suite(&killsSuite{})

func (*killsSuite) TestEachNewKillExplainsOneExit(c *check.C) {
	for membership, counter := range map[string]string{
		"0::/pod/ours\n":            "pod/ours/memory.events",
		"0::/not/mounted\n":         "memory.events",
		"3:cpu:/\n4:memory:/ours\n": "memory/ours/memory.oom_control",
	} {
		root := c.MkDir()
		write := func(name, text string) {
			c.Assert(os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755), check.IsNil)
			c.Assert(os.WriteFile(filepath.Join(root, name), []byte(text), 0o644), check.IsNil)
		}
		write("membership", membership)
		kills := &Kills{root: root, membership: filepath.Join(root, "membership")}
		var claims []bool
		for _, count := range []int{5, 5, 7, 7, 7} {
			write(counter, fmt.Sprintf("oom_kill_disable 0\noom_kill %d\n", count))
			claims = append(claims, kills.Claim())
		}
		c.Check(claims, check.DeepEquals, []bool{false, false, true, true, false}, check.Commentf("%q", membership))
	}
}

type limitSuite struct{}

var _ = check.Suite(&limitSuite{})

func (*limitSuite) TestMemoryLimit(c *check.C) {
	for _, test := range []struct {
		files map[string]string
		want  int
	}{
		{map[string]string{"memory.events": "oom_kill 0\n", "memory.max": "67108864\n"}, 64 << 20},
		{map[string]string{"memory.events": "oom_kill 0\n", "memory.max": "max\n"}, 0},
		{map[string]string{}, 0},
	} {
		root := c.MkDir()
		test.files["membership"] = "0::/\n"
		for name, text := range test.files {
			c.Assert(os.WriteFile(filepath.Join(root, name), []byte(text), 0o644), check.IsNil)
		}
		c.Check(MemoryLimit(root, filepath.Join(root, "membership")), check.Equals, test.want)
	}
}
