package tests

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	. "gopkg.in/check.v1"
)

// distSuite tests "make dist" and the ways to install a release. Each test copies the working tree's
// sources into a new git repository, so that it can tag them.
type distSuite struct{ fixture }

var _ = suite(&distSuite{})

// script runs shell commands in $WORK, and returns their stdout and stderr. $CHECKOUT names the source
// tree.
func (d *daemon) script(commands string) string {
	cmd := exec.Command("sh", "-ec", commands)
	cmd.Dir = d.work
	cmd.Env = append(os.Environ(), "CHECKOUT="+must(filepath.Abs(".."))(d.c), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := cmd.CombinedOutput()
	d.c.Assert(err, IsNil, Commentf("%s", output))
	return string(output)
}

// withRelease makes the repository $WORK/origin, whose one commit is tagged v1.2.3.
func (s *distSuite) withRelease(c *C, layer string) *daemon {
	needPrograms(c, "git", "make", "tar")
	d := s.newDaemon(c, layer)
	d.script(`
		mkdir origin && cd origin
		for path in Makefile go.mod go.sum .gitignore scripts cmd client internals python; do
			cp -R "$CHECKOUT/$path" .
		done
		git init -q
		git add .
		git -c user.name=Test -c user.email=test@example.com commit -qm Release
		git tag v1.2.3`)
	return d
}

func (s *distSuite) TestTheArchiveIsReproducibleAndRuns(c *C) {
	name := "pebble_1.2.3_linux_" + runtime.GOARCH
	d := s.withRelease(c, webhookLayer(freePort(c), freePort(c)))
	d.script(`
		export ARCHES=` + runtime.GOARCH + `
		make -C origin dist
		(umask 077 && git clone -q "file://$PWD/origin" "another place" && TZ=Asia/Tokyo make -C "another place" dist)
		tar -xzf origin/dist/*.tar.gz`)
	sums := d.read("origin/dist/SHA256SUMS")
	want := ""
	wheels := must(filepath.Glob(d.path("origin/dist/*.whl")))(c)
	for _, path := range append([]string{d.path("origin/dist/" + name + ".tar.gz")}, wheels...) {
		want += fmt.Sprintf("%x  %s\n", sha256.Sum256(must(os.ReadFile(path))(c)), filepath.Base(path))
	}
	c.Check(sums, Equals, want)
	c.Check(d.read("another place/dist/SHA256SUMS"), Equals, sums)
	c.Check(d.read(name+"/pebble.8"), Matches, `(?s)\.TH PEBBLE 8 .*v1\.32\.1\+1\.2\.3.*`)
	for shell, file := range map[string]string{"bash": "pebble.bash", "zsh": "_pebble", "fish": "pebble.fish"} {
		c.Check(d.read(name+"/completions/"+file) == d.cli("completion", shell), Equals, true, Commentf("%s", shell))
	}

	d.prepare = func(cmd *exec.Cmd) { cmd.Path = d.path(name + "/pebble") }
	c.Check(must(d.start().SystemInfo(d.ctx))(c).Version, Equals, "v1.32.1+1.2.3")
	d.until("the check restarts its service again", func() bool { return d.restarts("admission-webhook") >= 2 })
}

func (s *distSuite) TestThePythonPackageInstallsWithItsBinary(c *C) {
	const findPython = `python=${PYTHON:-python3}`
	const checkPython = `; $python -c 'import pip, sys; sys.exit(sys.version_info < (3, 10))'`
	if exec.Command("sh", "-c", findPython+checkPython).Run() != nil {
		c.Skip("it needs Python 3.10 or later, with pip")
	}
	d := s.withRelease(c, "")
	d.script(findPython + `
		make -C origin dist ARCHES=` + runtime.GOARCH + `
		install="$python -m pip install --no-index --no-deps --no-cache-dir --target"
		$install from-wheel origin/dist/pebble_charm-1.2.3-py3-none-manylinux*.whl
		$install from-git "git+file://$PWD/origin#subdirectory=python"
		PEBBLE_BINARY= $install bare "git+file://$PWD/origin#subdirectory=python"
		$install editable --editable origin/python
		test -s origin/python/pebble_charm/pebble
		grep -x "$PWD/origin/python" editable/pebble_charm.pth
		test -e bare/pebble_charm/py.typed
		test ! -e bare/pebble_charm/pebble`)
	for _, site := range []string{"from-wheel", "from-git"} {
		c.Check(d.script(site+"/pebble_charm/pebble version --client"), Equals, "v1.32.1+1.2.3\n")
		c.Check(d.read(site+"/pebble_charm-1.2.3.dist-info/METADATA"), Contains, "\nRequires-Dist: ops")
	}
}

func (s *distSuite) TestWithoutPythonThereAreOnlyArchives(c *C) {
	d := s.withRelease(c, "")
	c.Check(d.script("make -C origin dist PYTHON=no-such-python ARCHES="+runtime.GOARCH), Contains,
		"no wheels are built")
	c.Check(d.lines("origin/dist/SHA256SUMS"), HasLen, 1)
}

func (s *distSuite) TestGoInstallReportsTheRelease(c *C) {
	d := s.withRelease(c, "")
	// Apart from -buildvcs, the settings are those of a release, so Go reuses the packages that it has
	// compiled.
	const install = `
		GOBIN=$PWD/bin CGO_ENABLED=0 go install -C origin -buildvcs=true -trimpath -ldflags='-s -w' ./cmd/pebble`
	installedVersion := func() string {
		// The go command's own output is ignored, as it warns if the module cache is read-only.
		d.script(install)
		return d.script("bin/pebble version --client")
	}
	c.Check(installedVersion(), Equals, "v1.32.1+1.2.3\n")
	d.write("origin/uncommitted", "")
	c.Check(installedVersion(), Equals, "v1.32.1+1.2.3.dirty\n")
}
