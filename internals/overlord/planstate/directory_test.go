package planstate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/plan"
)

func Test(t *testing.T) { TestingT(t) }

type directorySuite struct{}

var _ = Suite(&directorySuite{})

// load makes a layers directory and reads it. Each file is given as "NAME", for an empty layer, or as
// "NAME=TEXT". It returns "ORDER LABEL" for each layer, and the lines that a daemon would log.
func load(c *C, files ...string) (layers, notes string, err error) {
	dir := c.MkDir()
	for _, file := range files {
		name, text, _ := strings.Cut(file, "=")
		c.Assert(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755), IsNil)
		c.Assert(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644), IsNil)
	}
	r := readDirectory(dir)
	p, err := r.build(new(plan.Plan).Restack)
	if err != nil {
		return "", "", err
	}
	var names []string
	for _, layer := range p.Layers {
		names = append(names, fmt.Sprint(layer.Order, " ", layer.Label))
	}
	return strings.Join(names, ", "), strings.ReplaceAll(strings.Join(r.logLines(), "\n"), dir+"/", ""), nil
}

func (*directorySuite) TestOrder(c *C) {
	layers, notes, err := load(c,
		"010-top.yaml", "002-dir.d/005-two.yaml", "002-dir.d/001-one.yaml", "001-base.yaml", "README")
	c.Assert(err, IsNil)
	c.Check(layers, Equals, "1000 base, 2001 dir/one, 2005 dir/two, 10000 top")
	c.Check(notes, Equals, "")
}

func (*directorySuite) TestBadNames(c *C) {
	for files, want := range map[string]string{
		"1-base.yaml":                      ".*the name must be like.*",
		"001-ab.yaml":                      ".*the name must be like.*",
		"001-Base.yaml":                    ".*the name must be like.*",
		"001-.yaml":                        ".*the name must be like.*",
		"001-one.yaml 001-two.yaml":        `.*the number 001 is also that of "001-one.yaml"`,
		"001-one.yaml 002-one.yaml":        `.*the label "one" is also that of "001-one.yaml"`,
		"001-one.d/001-two.d/001-six.yaml": ".*cannot be nested",
	} {
		_, _, err := load(c, strings.Fields(files)...)
		c.Check(err, ErrorMatches, want, Commentf(files))
	}
}

func (*directorySuite) TestWhatUpstreamSkipsIsNeverFatal(c *C) {
	layers, notes, err := load(c, "001-base.yaml", "001-clash.yml", "002-good.yml", "003-broken.yml=: :",
		"004-unfit.yml=services: {web: {override: merge}}", "005-saved.yaml.txt", "bad.yml")
	c.Assert(err, IsNil)
	c.Check(layers, Equals, "1000 base, 2000 good")
	for _, note := range []string{
		`Loading "002-good.yml"`, "Skipping a layer: 001-clash.yml", "Skipping a layer: 003-broken.yml",
		"Skipping a layer: 004-unfit.yml", `Skipping "005-saved.yaml.txt"`, "Skipping a layer: bad.yml",
	} {
		c.Check(strings.Count(notes, note), Equals, 1, Commentf("%s in %s", note, notes))
	}
}

func (*directorySuite) TestValidateRefusesWhatADaemonWouldSkip(c *C) {
	for text, want := range map[string]string{
		": :":                                ".*001-web.yml:1: invalid YAML.*",
		"services: {web: {override: merge}}": `.*needs a "command"`,
	} {
		dir := c.MkDir()
		c.Assert(os.WriteFile(filepath.Join(dir, "001-web.yml"), []byte(text), 0o644), IsNil)
		_, _, err := Validate(dir)
		c.Check(err, ErrorMatches, want)
	}
}

func (*directorySuite) TestALinkToNothingIsEmpty(c *C) {
	link := filepath.Join(c.MkDir(), "layers")
	c.Assert(os.Symlink("nowhere", link), IsNil)
	r := readDirectory(link)
	c.Check(r.errs, HasLen, 0)
	c.Check(r.notes, HasLen, 1)
}
