package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// storedRevisionsSuite tests that the daemon resumes from the revisions, rejections, steps and records of
// declared files that earlier releases stored. No reply shows those tables, so the suite goes by what the
// daemon does with them.
//
// Each directory in testdata/revisions holds the state file that a release wrote, and the layer that it
// ran. These directories are never edited. The comment on storedSuite says how to add one.
type storedRevisionsSuite struct{ fixture }

var _ = suite(&storedRevisionsSuite{})

const storedRevisionDirectories = "testdata/revisions"

// SetUpSuite writes a new directory in testdata/revisions, if $STORE_AS names one.
func (s *storedRevisionsSuite) SetUpSuite(c *C) {
	release := os.Getenv("STORE_AS")
	if release == "" {
		return
	}
	defer s.TearDownTest(c)
	// A rejection names its revision by a hash, which would change with $WORK. So the definition of "web"
	// has no path in it, and the files belong to another service.
	const layer = `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: sh -c 'echo $V >>web.seen; exec sleep 600'
		    environment: {V: good}
		    ready: {delay: 10ms}
		    on-check-failure: {up: restart}
		    update: {on-failure: rollback}
		  site:
		    override: replace
		    startup: enabled
		    command: sh -c '! grep -q bad etc/conf && exec sleep 600'
		    files:
		      $WORK/etc/conf: {source: $WORK/source}
		      $WORK/made/extra: {content: extra}
		    on-check-failure: {site-up: restart}
		    update: {on-failure: rollback}
		checks:
		  up: {override: replace, period: 1h, threshold: 1, exec: {command: "true"}}
		  site-up: {override: replace, period: 1h, threshold: 1, exec: {command: "true"}}`
	d := s.newDaemon(c, layer)
	d.write("etc/conf", "original")
	d.write("source", "good")
	d.start("--persist-layers").settle()
	c.Assert(d.refresh("site-up").Error, Equals, "")
	d.add("typo", `checks: {site-up: {override: merge, exec: {command: "false"}}}`)
	d.probeUntilStatusSays("site-up", "check site-up was rolled back")
	d.add("bad", badWebAndCheck)
	d.try(d.Replan(d.ctx))
	d.untilStatusSays("rolled back: ")
	c.Assert(d.stop(), Equals, 0)

	dir := filepath.Join(storedRevisionDirectories, release)
	c.Assert(os.MkdirAll(storedRevisionDirectories, 0o755), IsNil)
	c.Assert(os.Mkdir(dir, 0o755), IsNil)
	for name, text := range map[string]string{
		"journal":    d.read(journalFile),
		"layer.yaml": d.read("pebble/layers/001-base.yaml"),
	} {
		text = strings.ReplaceAll(text, d.work, "$WORK")
		c.Assert(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644), IsNil)
	}
}

var (
	lengthPattern = regexp.MustCompile(`"length":\d+ *`)
	ownerPattern  = regexp.MustCompile(`"uid":\d+,"gid":\d+`)
)

// restoreJournal writes a stored state file, as if the test's user had made it in the test's directory.
func (d *daemon) restoreJournal(stored string) {
	owner := fmt.Sprintf(`"uid":%d,"gid":%d`, os.Getuid(), os.Getgid())
	journal := withNewChecksums([]byte(ownerPattern.ReplaceAllString(d.expand(stored), owner)))
	// The header has the file's length, which the new paths have changed. The header's own width is fixed.
	oldLength := lengthPattern.FindString(journal)
	newLength := fmt.Sprintf("%-*s", len(oldLength), fmt.Sprint(`"length":`, len(journal)))
	d.write(journalFile, strings.Replace(journal, oldLength, newLength, 1))
}

func (s *storedRevisionsSuite) TestTheDaemonResumesFromEveryReleasesState(c *C) {
	releases := must(os.ReadDir(storedRevisionDirectories))(c)
	c.Assert(releases, Not(HasLen), 0)
	for _, release := range releases {
		c.Logf("release %s", release.Name())
		stored := func(name string) string {
			return string(must(os.ReadFile(filepath.Join(storedRevisionDirectories, release.Name(), name)))(c))
		}
		d := s.newDaemon(c, stored("layer.yaml"))
		d.restoreJournal(stored("journal"))
		d.write("etc/conf", "good")
		d.write("made/extra", "extra")
		d.write("source", "bad")
		d.start("--persist-layers").settle()
		c.Check(d.log(), Not(Contains), "damaged")

		// The rejection keeps "web" from trying the plan's revision, and the saved one runs with its own check.
		d.untilSeen("web", "good")
		c.Check(d.refresh("up").Error, Equals, "")

		// The source has gone bad since, so only the saved revision has the good text.
		d.until("site is back on its saved file", func() bool {
			return d.restarts("site") == 1 && d.read("etc/conf") == "good"
		})

		// The steps undo the two added layers, one at a time.
		d.cli("revert")
		c.Check(d.cli("plan"), Not(Contains), "V: bad")

		// Once the mistyped check can no longer be meant for the bad source, it has its trial again, and goes back to
		// the saved definition.
		d.write("source", "good")
		d.probeUntilStatusSays("site-up", "check site-up was rolled back")
		c.Check(d.refresh("site-up").Error, Equals, "")
		d.cli("revert")
		c.Check(d.layerList(), HasLen, 1)

		// The records of the files say what to bring back, and what to delete.
		d.add("drop", "services: {site: {override: remove}}\nchecks: {site-up: {override: remove}}")
		d.replan()
		d.until("the original is back, and the new directory is gone", func() bool {
			return d.read("etc/conf") == "original" && !d.exists("made")
		})
		d.untilStatus(client.StateOK)
	}
}
