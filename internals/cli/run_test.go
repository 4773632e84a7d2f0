package cli

import (
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/daemon"
	"github.com/pebble/pebble/internals/plan"
)

func (s *cliSuite) TestArgsTakesEveryWordUpToASemicolon(c *C) {
	s.t.Setenv("PEBBLE_PERSIST", "never")
	// Only the value "1" turns verbose output on, so this must have no effect.
	s.t.Setenv("PEBBLE_VERBOSE", "true")
	flags := &flagSet{FlagSet: pflag.NewFlagSet("enter", pflag.ContinueOnError)}
	settings := flags.daemon()
	c.Assert(flags.parse(strings.Fields("--args a --hold -- x ; --http :1 --args b ; exec --args c"), true), IsNil)
	c.Check(flags.Args(), DeepEquals, []string{"exec", "--args", "c"})
	options, err := settings.options()
	c.Assert(err, IsNil)
	c.Check(options, DeepEquals, daemon.Options{
		Dir: s.dir, Socket: filepath.Join(s.dir, ".pebble.socket"), HTTP: ":1", NoPersist: true,
		Args: []plan.ServiceArgs{{Service: "a", Args: []string{"--hold", "--", "x"}}, {Service: "b", Args: []string{}}},
	})
}

func (s *cliSuite) TestBadDaemonFlagsAreFatal(c *C) {
	c.Check(pebble("run", "--args"), Equals,
		outcome{code: 1, stderr: "cannot run daemon: --args requires a service name\n"})
	c.Check(pebble("run", "--args=a"), Equals, fails(`cannot give --args a value with "="`))
	c.Check(pebble("run", "--identities", s.write(c, "ids.yaml", "{}")).stderr, Matches,
		"cannot run daemon: cannot read identities .*\n")
}

func (*cliSuite) TestEnterRefusesBeforeItStartsAnything(c *C) {
	for line, want := range map[string]string{
		"enter run":                 `cannot use "run" with "enter" (see "pebble help enter")`,
		"enter --run plan":          `cannot use --run with "enter plan"`,
		"enter stop a":              `cannot use "enter stop" without --run: nothing would be running`,
		"enter -v exec true":        `cannot use --verbose with "enter exec": the outputs would be mixed`,
		"enter --run exec -tT true": `cannot use -t and -T together`,
	} {
		c.Check(pebble(strings.Fields(line)...), Equals, fails(want))
	}
	c.Check(pebble("enter", "help"), Equals, pebble("help"))
	c.Check(pebble("enter", "--run", "exec", "--help"), Equals, pebble("help", "exec"))
}
