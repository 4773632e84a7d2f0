package version

import (
	"runtime/debug"
	"testing"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) { TestingT(t) }

type versionSuite struct{}

var _ = Suite(&versionSuite{})

func (*versionSuite) TestUpstreamsVersionComesFirst(c *C) {
	defer func(old string) { release = old }(release)
	release = "1.2.0"
	c.Check(String(), Equals, "v1.32.1+1.2.0")
}

func (*versionSuite) TestReleaseFromBuildInfo(c *C) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef"}
	dirty := debug.BuildSetting{Key: "vcs.modified", Value: "true"}
	for want, info := range map[string]debug.BuildInfo{
		"1.2.0":              {Main: debug.Module{Version: "v1.2.0"}, Settings: []debug.BuildSetting{commit}},
		"1.2.0-rc.1.dirty":   {Main: debug.Module{Version: "v1.2.0-rc.1+dirty"}},
		"0123456789ab":       {Main: debug.Module{Version: "(devel)"}, Settings: []debug.BuildSetting{commit}},
		"0123456789ab.dirty": {Settings: []debug.BuildSetting{dirty, commit}},
		"dev":                {Main: debug.Module{Version: "(devel)"}},
	} {
		c.Check(buildMetadata(releaseOf(&info)), Equals, want)
	}
}
