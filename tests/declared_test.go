package tests

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// declaredSuite tests the keys "files" and "env-from": when the daemon writes a file, what it puts back,
// and where secrets must not go.
type declaredSuite struct{ fixture }

var _ = suite(&declaredSuite{})

// confReader is a layer in which "web" declares $WORK/etc/conf, and records that file in $WORK/web.seen.
var confReader = "services:" + recorder("web", "$(cat $WORK/etc/conf)", "files: {$WORK/etc/conf: {content: ours}}")

func (d *daemon) exists(name string) bool {
	_, err := os.Lstat(d.path(name))
	return err == nil
}

func (s *declaredSuite) TestAddingALayerWritesNothing(c *C) {
	d := s.run(c, "")
	d.add("web", confReader)
	d.cli("replan", "--dry-run")
	c.Check(d.exists("etc"), Equals, false)
	d.replan()
	d.untilSeen("web", "ours")

	d.add("web", "services: {web: {override: merge, files: {$WORK/etc/conf: {content: next}}}}")
	d.untilStatus(client.StateStale)
	c.Check(d.cli("replan", "--dry-run"), Contains, "files."+d.path("etc/conf"))
	c.Check(d.read("etc/conf"), Equals, "ours")
	d.replan()
	d.untilSeen("web", "ours", "next")
}

func (s *declaredSuite) TestAnEditFromOutsideIsStaleUntilTheNextReplan(c *C) {
	d := s.run(c, confReader)
	d.untilSeen("web", "ours")
	d.write("etc/conf", "edited")
	d.untilStatus(client.StateStale)
	c.Check(d.service("web").Changed, DeepEquals, []string{"files." + d.path("etc/conf")})
	c.Check(d.read("etc/conf"), Equals, "edited")

	d.replan()
	d.untilSeen("web", "ours", "ours")
	d.untilStatus(client.StateOK)
	c.Check(d.replan().Tasks, HasLen, 0)
}

// The watcher reports an edit half a second later, so a replan must look at the files for itself.
func (s *declaredSuite) TestAReplanStraightAfterAnEditRewritesTheFile(c *C) {
	d := s.run(c, confReader)
	path := d.path("etc/conf")
	for i, edit := range []func() error{
		func() error { return os.WriteFile(path, []byte("mine"), 0o644) },
		func() error { return os.Remove(path) },
		func() error { return os.Chmod(path, 0o600) },
	} {
		c.Assert(edit(), IsNil)
		d.replan()
		c.Check(d.read("etc/conf"), Equals, "ours", Commentf("edit %d", i))
		c.Check(must(os.Stat(path))(c).Mode(), Equals, os.FileMode(0o644), Commentf("edit %d", i))
		c.Check(d.restarts("web"), Equals, i+1)
	}
}

func (s *declaredSuite) TestAnOriginalComesBackAndANewFileGoes(c *C) {
	const dropsEntries = "services: {web: {override: merge, files: {$WORK/etc/conf: null, $WORK/made/extra: null}}}"
	const removesService = "services: {web: {override: remove}}"
	for _, layer := range []string{dropsEntries, removesService} {
		for _, restartsDaemon := range []bool{false, true} {
			c.Logf("%s; the daemon restarts: %t", layer, restartsDaemon)
			d := s.newDaemon(c, confReader)
			d.write("pebble/layers/002-extra.yaml",
				d.expand("services: {web: {override: merge, files: {$WORK/made/extra: {content: extra}}}}"))
			c.Assert(os.Chmod(d.write("etc/conf", "original"), 0o640), IsNil)
			d.start().settle().untilSeen("web", "ours")
			c.Assert(d.read("made/extra"), Equals, "extra")

			if restartsDaemon {
				c.Assert(d.stop(), Equals, 0)
				d.write("pebble/layers/003-drop.yaml", d.expand(layer))
				d.start()
			} else {
				d.add("drop", layer)
				d.replan()
			}
			d.until("the original is back", func() bool { return d.read("etc/conf") == "original" })
			c.Check(must(os.Stat(d.path("etc/conf")))(c).Mode(), Equals, os.FileMode(0o640))
			d.until("the new file and its directory are gone", func() bool { return !d.exists("made") })
		}
	}
}

func (s *declaredSuite) TestEnvFromBeatsEnvFilesAndLosesToEnvironment(c *C) {
	d := s.newDaemon(c, "services:"+recorder("web", "$A,$B,$C", `auto-replan: true, env-files: [$WORK/env], `+
		`env-from: {B: $WORK/volume/conf, C: $WORK/volume/conf}, environment: {C: layer}`))
	d.env = append(d.env, "A=daemon", "B=daemon", "C=daemon")
	d.write("env", "A=file\nB=file\nC=file\n")
	d.projectVolume("one", "first\n")
	d.start().settle().untilSeen("web", "file,first,layer")

	d.projectVolume("two", "second\n")
	d.untilSeen("web", "file,first,layer", "file,second,layer")
}

// checkOmits checks that text does not hold a secret, either as it is or in base64, which is how JSON
// carries bytes.
func checkOmits(c *C, where, text, secret string) {
	c.Check(strings.Contains(text, secret), Equals, false, Commentf("%s has %q:\n%s", where, secret, text))
	// Base64 encodes three bytes at a time, so the encoding depends on where in a group the secret begins.
	for offset := range 3 {
		part := secret[offset:]
		encoded := base64.StdEncoding.EncodeToString([]byte(part[:len(part)/3*3]))
		c.Check(strings.Contains(text, encoded), Equals, false, Commentf("%s has %q in base64", where, secret))
	}
}

func (s *declaredSuite) TestTheStateFileHoldsNoValueOfAVariable(c *C) {
	const template = "${FROM_ENV_FILE} ${FROM_FILE} ${FROM_DAEMON}"
	secrets := []string{"env-file-secret", "env-from-secret", "daemon-secret"}
	d := s.newDaemon(c, "")
	d.write("env", "FROM_ENV_FILE="+secrets[0])
	d.write("password", secrets[1])
	d.env = append(d.env, "FROM_DAEMON="+secrets[2])
	d.write("template", template)
	d.start("--persist-layers").add("web", fmt.Sprintf(`
		services:
		  web:
		    override: replace
		    startup: enabled
		    expand-env: true
		    command: sh -c 'exec sleep 600' %[1]s
		    env-files: [$WORK/env]
		    env-from: {FROM_FILE: $WORK/password}
		    environment: {COPY: "${FROM_DAEMON}"}
		    files:
		      $WORK/inline: {content: "%[1]s", expand: true}
		      $WORK/copied: {source: $WORK/template, expand: true}
		    ready: {delay: 200ms}
		    update: {on-failure: rollback}`, template))
	checkFilesAreExpanded := func() {
		c.Check(d.read("inline"), Equals, strings.Join(secrets, " "))
		c.Check(d.read("copied"), Equals, strings.Join(secrets, " "))
	}
	d.replan()
	checkFilesAreExpanded()

	// A rollback saves a rejection, and overwrites files that hold the secrets.
	d.write("template", "bad "+template)
	d.add("bad", fmt.Sprintf(`services: {web: {override: merge, command: "sh -c 'exit 3' %s"}}`, template))
	d.try(d.Replan(d.ctx))
	d.untilStatusSays("rolled back")
	c.Assert(d.stop(), Equals, 0)

	// The next daemon must fill in the saved templates with the values as they are by then.
	oldSecret := secrets[1]
	secrets[1] = "rotated-secret"
	d.write("password", secrets[1])
	// The new password earns the rejected revision another try, which writes its files for a moment.
	d.start("--persist-layers")
	d.untilStatusSays("rolled back")
	d.until("the last good files are back", func() bool { return d.read("copied") == strings.Join(secrets, " ") })
	checkFilesAreExpanded()
	c.Assert(d.stop(), Equals, 0)

	state := d.read(journalFile)
	c.Check(state, Contains, `"table":"revision"`)
	c.Check(state, Contains, `"table":"rejection"`)
	for _, secret := range append(secrets, oldSecret) {
		checkOmits(c, "the state file", state, secret)
	}
}

func (s *declaredSuite) TestContentGoesOnlyToAdmins(c *C) {
	const secret = "private-key-text"
	declare := func(path, suffix, keys string) string {
		return fmt.Sprintf(`services: {web: {override: merge, files: {$WORK/%s: {content: "%s", expand: true}}, %s}}`,
			path, secret+suffix, keys)
	}
	d := s.newDaemon(c, "services:"+idler("web", "env-files: [-$WORK/env], update: {on-failure: rollback}"))
	d.env = append(d.env, "PEBBLE_DEBUG=1")
	d.start().settle()
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"reader": {Access: client.AccessRead, Basic: &client.BasicIdentity{Password: quickSesameHash}},
	}), IsNil)
	reader := s.onSocket(d, os.Getuid()).as("reader", "sesame")
	checkReaderSeesNothing := func() {
		// Notices are refused to an identity that has no uid, so the test looks at all that an admin gets.
		checkOmits(c, "notices", fmt.Sprint(must(d.Notices(d.ctx, client.NoticeFilter{}))(c)), secret)
		for _, route := range []string{"services", "status", "history", "changes?select=all", "logs", "metrics"} {
			reply, body := reader.request(c, "GET", "/v1/"+route, "")
			c.Check(reply.StatusCode, Equals, http.StatusOK, Commentf("%s", route))
			checkOmits(c, route, string(body), secret)
		}
		for _, route := range []string{"plan?format=yaml", "layers"} {
			reply, _ := reader.request(c, "GET", "/v1/"+route, "")
			c.Check(reply.StatusCode, Equals, http.StatusUnauthorized, Commentf("%s", route))
		}
	}
	d.add("key", declare("key", "", ""))
	d.replan()
	c.Check(d.read("key"), Equals, secret)
	c.Check(d.cli("plan"), Contains, secret)
	checkReaderSeesNothing()

	// Each of these changes fails in its own way, and no error may quote the content.
	d.write("occupied/by-a-directory", "")
	for layer, cause := range map[string]string{
		declare("key", " ${UNSET}", ""):                                       "UNSET",
		declare("key", " two", `preflight: "false"`):                          "preflight",
		declare("occupied", "", ""):                                           "directory",
		declare("key", " three", crashes+", ready: {delay: 1m, timeout: 2m}"): "rolled back",
	} {
		d.add("bad", layer)
		c.Check(d.try(d.Replan(d.ctx)).Err, Contains, cause)
		checkReaderSeesNothing()
		d.cli("revert", "--replan")
	}
	c.Assert(d.stop(), Equals, 0)
	checkOmits(c, "the daemon's log", d.log(), secret)
}
