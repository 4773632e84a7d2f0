package process

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/account"
)

// output runs a spec that must succeed, and returns what it printed.
func (s *processSuite) output(c *check.C, spec Spec) string {
	exit, output, err := s.reaper.Run(context.Background(), spec, 4096)
	c.Assert(err, check.IsNil)
	c.Check(exit, check.Equals, Exit{})
	return output
}

func (s *processSuite) TestSocketsArePassedAndNothingElse(c *check.C) {
	// These descriptors lack close-on-exec, like any that the daemon might have inherited.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	c.Assert(err, check.IsNil)
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	spec := shell(`echo from 3 >&3; read line <&4; ` +
		`echo $line $((LISTEN_PID-$$)) $LISTEN_FDS $LISTEN_FDNAMES $LISTEN_PIDFDID $LISTEN_ON; ls /proc/$$/fd`)
	spec.Env = append(spec.Env,
		"LISTEN_PID=1", "LISTEN_FDS=9", "LISTEN_PIDFDID=7", "LISTEN_ON=all", "GOMEMLIMIT=not for the helper")
	spec.Sockets = []Socket{{pair[1], "http"}, {pair[0], "admin"}}
	c.Check(s.output(c, spec), check.Equals, "from 3 0 2 http:admin all\n0\n1\n2\n3\n4\n")
}

func (s *processSuite) TestLimitsAndUmaskAreTheChildsAlone(c *check.C) {
	const script = "ulimit -Sn; ulimit -Hn; umask"
	before := s.output(c, shell(script))
	spec := shell(script)
	spec.Limits = []Limit{{"nofile", unix.RLIMIT_NOFILE, 100, 200}}
	spec.Umask = new(0o027)
	c.Check(s.output(c, spec), check.Equals, "100\n200\n0027\n")
	c.Check(s.output(c, shell(script)), check.Equals, before)

	spec = shell(script)
	spec.Limits = []Limit{{"core", unix.RLIMIT_CORE, 0, 0}}
	c.Check(s.output(c, spec), check.Equals, before)
}

func (s *processSuite) TestAnotherUserWithAndWithoutTheHelper(c *check.C) {
	if os.Getuid() != 0 {
		c.Skip("it needs root")
	}
	spec := shell("id -u; id -G; pwd")
	spec.Account = &account.Account{UID: 4321, GID: 4322}
	spec.Groups = []int{7, 8}
	spec.Dir = "/usr"
	// A umask makes Start use the helper.
	for _, umask := range []*int{nil, new(0)} {
		spec.Umask = umask
		c.Check(s.output(c, spec), check.Equals, "4321\n4322 7 8\n/usr\n")
	}
}

func (s *processSuite) TestLimitsTooTightForTheHelperItself(c *check.C) {
	spec := Spec{Argv: []string{"grep", "-E", "^Sig(Blk|Pnd)", "/proc/self/status"}}
	if os.Getuid() == 0 {
		spec.Account = &account.Account{UID: 4321, GID: 4322}
	}
	spec.Limits = []Limit{
		{"sigpending", unix.RLIMIT_SIGPENDING, 0, 0},
		{"nproc", unix.RLIMIT_NPROC, 1, 1},
		{"as", unix.RLIMIT_AS, 64 << 20, 64 << 20},
		{"nofile", unix.RLIMIT_NOFILE, unix.RLIM_INFINITY, unix.RLIM_INFINITY},
	}
	c.Check(s.output(c, spec), check.Matches, `SigPnd:\s+0+\nSigBlk:\s+0+\n`)
}

func (s *processSuite) TestErrorsFromTheHelperNameTheirCause(c *check.C) {
	dir := c.MkDir()
	install(c, dir+"/text", "no program")
	for want, spec := range map[string]Spec{
		`working-dir ".*/missing" does not exist`:          {Argv: []string{"true"}, Dir: dir + "/missing"},
		`fork/exec .*/missing: no such file or directory`:  {Argv: []string{dir + "/missing"}},
		`fork/exec .*/text: exec format error: it is no.*`: {Argv: []string{dir + "/text"}},
		`cannot set the limit "core": invalid argument`: {
			Argv: []string{"true"}, Limits: []Limit{{"core", unix.RLIMIT_CORE, 1, 0}},
		},
	} {
		// A umask makes Start use the helper.
		spec.Umask = new(0)
		_, err := s.reaper.Start(context.Background(), spec)
		c.Check(err, check.ErrorMatches, want)
	}
}

// sabotageHelper ends an exec helper early if its stdin is a regular file, whose text says how. The
// helper has no environment, so a test has no simpler way to tell it.
func sabotageHelper() {
	if os.Args[0] != helperName {
		return
	}
	if info, err := os.Stdin.Stat(); err != nil || !info.Mode().IsRegular() {
		return
	}
	how, _ := io.ReadAll(os.Stdin)
	switch string(how) {
	case "kill":
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
	case "starve":
		// The helper starts again with too little address space for Go's runtime to set up its heap.
		self, _ := os.Executable()
		_ = unix.Exec("/bin/sh", []string{"sh", "-c", `ulimit -v 100000; exec "$0" -test.list=none`, self}, nil)
	}
}

func (s *processSuite) TestAHelperThatDiesEarlyIsAShortage(c *check.C) {
	for how, exit := range map[string]string{"kill": "killed by SIGKILL", "starve": "exited with code [1-9].*"} {
		path := filepath.Join(c.MkDir(), "how")
		c.Assert(os.WriteFile(path, []byte(how), 0o600), check.IsNil)
		stdin, err := os.Open(path)
		c.Assert(err, check.IsNil)
		_, err = s.reaper.Start(context.Background(), Spec{Argv: []string{"true"}, Umask: new(0), Stdin: stdin})
		stdin.Close()
		c.Check(err, check.ErrorMatches, `.* helper died before it could run the command \(`+exit+`\), .* shortage .*`)
		c.Check(IsShortage(err), check.Equals, true, check.Commentf("%s: %v", how, err))
	}
}

func (s *processSuite) TestACommandThatDiesAtOnceHasStillStarted(c *check.C) {
	spec := shell("exit 2")
	spec.Umask = new(0)
	p, err := s.reaper.Start(context.Background(), spec)
	c.Assert(err, check.IsNil)
	c.Check(p.Wait(), check.Equals, Exit{Code: 2})
}
