package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/account"
)

func install(c *check.C, path, text string) {
	c.Assert(os.MkdirAll(filepath.Dir(path), 0o755), check.IsNil)
	c.Assert(os.WriteFile(path, []byte(text), 0o755), check.IsNil)
}

// checkAndStart asserts that Check predicts what happens when the spec is really started. The
// pattern want must match both errors, or is empty if the spec should run. invalidSpec says whether
// Check's error should match ErrInvalidSpec.
func (s *processSuite) checkAndStart(c *check.C, spec Spec, want string, invalidSpec bool) {
	checked := Check(context.Background(), spec)
	p, err := s.reaper.Start(context.Background(), spec)
	if want == "" {
		c.Check(checked, check.IsNil)
		if c.Check(err, check.IsNil) {
			c.Check(p.Wait(), check.Equals, Exit{})
		}
		return
	}
	c.Check(checked, check.ErrorMatches, want)
	c.Check(err, check.ErrorMatches, want)
	c.Check(errors.Is(checked, ErrInvalidSpec), check.Equals, invalidSpec, check.Commentf("%v", checked))
}

func (s *processSuite) TestCheckFollowsAProgramToItsInterpreter(c *check.C) {
	dir := c.MkDir()
	for name, text := range map[string]string{
		"good":        "#! /bin/sh -e\n",
		"unended":     "#!/bin/sh",
		"env":         "#!/usr/bin/env sh\n",
		"env-options": "#!/usr/bin/env -S sh -e\n",
		"crlf-body":   "#!/bin/sh\n#\r\n",
		"crlf":        "#!/bin/sh\r\n",
		"lost":        "#!/no/such\n",
		"nested":      "#!lost\n",
		"loop":        "#!loop\n",
		"deep1":       "#!/bin/sh\n",
		"deep2":       "#!deep1\n",
		"deep3":       "#!deep2\n",
		"deep4":       "#!deep3\n",
		"deep5":       "#!deep4\n",
		"plain":       "",
	} {
		install(c, dir+"/"+name, text)
	}
	c.Assert(os.Chmod(dir+"/plain", 0o644), check.IsNil)
	for name, want := range map[string]string{
		"good": "", "unended": "", "env": "", "env-options": "", "crlf-body": "", "deep5": "",
		"none":   `fork/exec ./none: no such file or directory`,
		".":      `.*: permission denied: it is not a regular file`,
		"plain":  `.*: permission denied: it is not executable`,
		"crlf":   `.*: its first line ends in CRLF, so its interpreter is "/bin/sh\\r": no such file or directory`,
		"lost":   `.*: its interpreter "/no/such": no such file or directory`,
		"nested": `.*: its interpreter "lost": its interpreter "/no/such": no such file or directory`,
		"loop":   `.*: its interpreter "loop": too many levels of symbolic links`,
	} {
		s.checkAndStart(c, Spec{Argv: []string{"./" + name}, Dir: dir, Env: os.Environ()}, want, false)
	}
	s.checkAndStart(c, Spec{Argv: []string{"no-such-program"}},
		`exec: "no-such-program": executable file not found in \$PATH`, false)
	s.checkAndStart(c, Spec{Argv: []string{"true"}, Dir: dir + "/none"}, `working-dir ".*" does not exist`, false)
	s.checkAndStart(c, Spec{Argv: []string{"true"}, Dir: dir + "/good"}, `working-dir ".*" is not a directory`, false)
}

func (s *processSuite) TestCheckSeesThroughEnv(c *check.C) {
	spec := Spec{Argv: []string{c.MkDir() + "/script"}, Env: os.Environ()}
	for line, want := range map[string]string{
		"sh\r":    `.* ends in CRLF.*`,
		"no-such": `.* its interpreter "no-such": .* not found .*`,
	} {
		install(c, spec.Argv[0], "#!/usr/bin/env "+line+"\n")
		c.Check(Check(context.Background(), spec), check.ErrorMatches, want)
		p, err := s.reaper.Start(context.Background(), spec)
		c.Assert(err, check.IsNil)
		c.Check(p.Wait(), check.Equals, Exit{Code: 127})
	}
}

func (s *processSuite) TestCheckNamesAMissingLoader(c *check.C) {
	program, err := os.ReadFile("/bin/sh")
	c.Assert(err, check.IsNil)
	if !bytes.Contains(program, []byte("/ld-")) {
		c.Skip("/bin/sh is not dynamically linked")
	}
	spec := Spec{Argv: []string{c.MkDir() + "/sh"}}
	program = bytes.ReplaceAll(program, []byte("/ld-"), []byte("/no-"))
	install(c, spec.Argv[0], string(program))
	s.checkAndStart(c, spec, `.*: its loader ".*/no-.*": no such file or directory .*`, false)

	// Check must pass a program for another machine, and a file of an unknown format, because the
	// kernel may have an emulator for either.
	const elfMachineOffset = 18
	copy(program[elfMachineOffset:], []byte{0xfe, 0xfe})
	for _, text := range []string{string(program), "echo"} {
		install(c, spec.Argv[0], text)
		c.Check(Check(context.Background(), spec), check.IsNil)
		_, err = s.reaper.Start(context.Background(), spec)
		c.Check(err, check.ErrorMatches, `.*: exec format error: it is no program for this machine.*`)
	}
}

func (s *processSuite) TestCheckHasTheKernelsLimits(c *check.C) {
	longest := "BIG=" + strings.Repeat("x", 32*os.Getpagesize()-len("BIG=")-1)
	argv := []string{"/bin/sh", "-c", ""}
	s.checkAndStart(c, Spec{Argv: argv, Env: []string{longest}}, "", false)
	s.checkAndStart(c, Spec{}, "command is empty", true)
	s.checkAndStart(c, Spec{Argv: argv, Env: []string{longest + "x"}},
		`environment variable "BIG" takes \d+ bytes, over the kernel's limit of \d+ KiB`, true)
	s.checkAndStart(c, Spec{Argv: append(argv, longest+"x")}, `word 4 of the command takes \d+ bytes, over .*`, true)
	s.checkAndStart(c, Spec{Argv: argv, Env: []string{"A=\x00"}},
		`environment variable "A" holds a NUL character`, true)

	const size = 1000
	fill := func(count int) []string {
		return slices.Repeat([]string{"A=" + strings.Repeat("x", size-3-unix.SizeofPtr)}, count)
	}
	s.checkAndStart(c, Spec{Argv: argv, Env: fill(totalLimit()/size - 1)}, "", false)
	s.checkAndStart(c, Spec{Argv: argv, Env: fill(totalLimit()/size + 1)},
		`the command and its environment take .*`, true)
}

func (s *processSuite) TestWhereAProgramIsLookedFor(c *check.C) {
	dir := c.MkDir()
	for _, name := range []string{"daemon/both", "own/both", "own/only", "own/sh", "only"} {
		install(c, dir+"/"+name, "")
	}
	defer os.Setenv("PATH", os.Getenv("PATH"))
	// Each case has the daemon's PATH and the spec's own PATH, in which "@" stands for dir.
	for _, t := range []struct{ daemons, own, name, want string }{
		{"@/daemon", "@/own", "both", "@/daemon/both"},
		{"@/daemon", "@/own", "only", "@/own/only"},
		{"@/daemon", ":own", "only", "@/own/only"},
		{"own", "own", "only", ""},
		{"@/daemon", "@/daemon", "sh", ""},
		{"", "@/own", "sh", "@/own/sh"},
		{"", "@/daemon", "sh", "(/usr)?/bin/sh"},
		{"", "", "sh", "(/usr)?/bin/sh"},
	} {
		expand := strings.NewReplacer("@", dir).Replace
		c.Assert(os.Setenv("PATH", expand(t.daemons)), check.IsNil)
		path, _ := Spec{Argv: []string{t.name}, Env: []string{"PATH=" + expand(t.own)}, Dir: dir}.Program()
		c.Check(path, check.Matches, expand(t.want), check.Commentf("%+v", t))
	}
}

func (s *processSuite) TestASpawnErrorNamesWhatKeepsAUserOut(c *check.C) {
	if os.Getuid() != 0 {
		c.Skip("it needs root")
	}
	dir, err := os.MkdirTemp("", "private")
	c.Assert(err, check.IsNil)
	defer os.RemoveAll(dir)
	install(c, dir+"/bin/app", "#!/bin/sh\n")
	spec := Spec{Argv: []string{dir + "/bin/app"}, Account: &account.Account{UID: 54321, GID: 54321}}
	_, err = s.reaper.Start(context.Background(), spec)
	want := fmt.Sprintf(`.*: permission denied \(the mode of %q keeps out user-id 54321\)`, dir)
	c.Check(err, check.ErrorMatches, want)
}
