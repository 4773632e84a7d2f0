package tests

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// diskSuite tests that supervision goes on when $PEBBLE is full or read-only, or its state file is
// unusable.
type diskSuite struct{ fixture }

var _ = suite(&diskSuite{})

// withSocketOutside moves the socket out of $PEBBLE.
func (d *daemon) withSocketOutside() *daemon {
	d.socket = d.path("socket")
	d.env = append(d.env, "PEBBLE_SOCKET="+d.socket)
	d.Client = must(client.New(client.Config{Socket: d.socket}))(d.c)
	return d
}

// These scripts run in the daemon's own mount namespace, before the daemon starts.
const (
	smallDisk = `
		cp -r $WORK/pebble/layers $WORK/layers
		mount -t tmpfs -o size=256k tmpfs $WORK/pebble
		cp -r $WORK/layers $WORK/pebble/`
	readOnlyDisk = `
		mount --bind $WORK/pebble $WORK/pebble
		mount -o remount,bind,ro $WORK/pebble`
)

// fillSmallDisk leaves no room for any record on the disk that the script smallDisk has mounted. The room comes back
// when "pebble/filler" is removed.
func (d *daemon) fillSmallDisk() {
	err := os.WriteFile(d.inside("pebble/filler"), make([]byte, 1<<20), 0o600)
	d.c.Assert(err, ErrorMatches, ".*no space left on device")
	// The journal's last block still has room. Notices use that up.
	d.until("a notice is refused", func() bool {
		_, err := d.Notify(d.ctx, "example.com/filler", nil, 0)
		return err != nil
	})
	// The warning about the disk stays queued, so every later write has to make room for that too.
	d.untilWarned("no space left on device")
}

// inside returns a path by which the test can reach a file below $WORK as the daemon's mount namespace
// has it.
func (d *daemon) inside(name string) string {
	return fmt.Sprintf("/proc/%d/root%s", d.cmd.Process.Pid, d.path(name))
}

func (s *diskSuite) TestFullAtStart(c *C) {
	d := s.newDaemon(c, napper).withSocketOutside()
	d.inNamespaces("-m", smallDisk+"\ncat /dev/zero >$WORK/pebble/filler 2>/dev/null || :").start().settle()
	d.untilWarned("are not being saved")
	c.Check(fmt.Sprint(d.untilStatus(client.StateDegraded).Reasons), Contains, "no space left on device")
	d.checkSupervises("nap")
	c.Check(d.addReader("lost", 1234), ErrorMatches, ".*no space left on device")
	c.Check(must(d.Identities(d.ctx))(c), HasLen, 0)

	c.Assert(os.Remove(d.inside("pebble/filler")), IsNil)
	d.untilStatus(client.StateOK)
	c.Check(d.addReader("kept", 1234), IsNil)
	c.Check(d.stop(), Equals, 0)
}

func (s *diskSuite) TestFillsUpLater(c *C) {
	d := s.newDaemon(c, napper).withSocketOutside().inNamespaces("-m", smallDisk).start().settle()
	err := os.WriteFile(d.inside("pebble/filler"), make([]byte, 1<<20), 0o600)
	c.Assert(err, ErrorMatches, ".*no space left on device")
	var saved []string
	d.until("a notice is refused", func() bool {
		key := fmt.Sprintf("example.com/%d", len(saved))
		_, err := d.Notify(d.ctx, key, nil, 0)
		if err == nil {
			saved = append(saved, key)
		}
		return err != nil
	})
	c.Check(d.customKeys(), DeepEquals, saved)
	d.untilWarned("no space left on device")
	d.checkSupervises("nap")

	c.Assert(os.Remove(d.inside("pebble/filler")), IsNil)
	d.untilStatus(client.StateOK)
	d.notify("example.com/after")
	next := s.newDaemon(c, "")
	next.write(journalFile, string(must(os.ReadFile(d.inside(journalFile)))(c)))
	c.Check(next.start().customKeys(), DeepEquals, append(saved, "example.com/after"))
	c.Check(next.log(), Not(Contains), "damaged")
}

func (s *diskSuite) TestRevertAndRemovalWorkWhenFull(c *C) {
	d := s.newDaemon(c, napper).withSocketOutside().inNamespaces("-m", smallDisk).start("--persist-layers").settle()
	for _, label := range []string{"kept", "removed", "reverted"} {
		d.add(label, "services: {"+label+": {override: replace, command: sleep 600}}")
	}
	d.fillSmallDisk()

	for _, command := range [][]string{{"revert"}, {"remove-layer", "removed"}} {
		_, stderr, code := d.tryCLI(command...)
		c.Check(code, Equals, 0)
		c.Check(stderr, Matches, "warning: the change is in force, but is not saved yet: .*no space left on device\n")
	}
	c.Check(d.tryAdd("refused", "services:"+idler("refused", "")), ErrorMatches, ".*no space left on device")
	want := []string{"1000 base file", "2000 kept api"}
	c.Check(d.layerList(), DeepEquals, want)
	c.Check(fmt.Sprint(d.untilStatus(client.StateDegraded).Reasons), Matches, ".*layers, .* are not being saved.*")

	c.Assert(os.Remove(d.inside("pebble/filler")), IsNil)
	d.untilStatus(client.StateOK)
	next := s.newDaemon(c, napper)
	next.write(journalFile, string(must(os.ReadFile(d.inside(journalFile)))(c)))
	c.Check(d.stop(), Equals, 0)
	c.Check(next.start("--persist-layers").layerList(), DeepEquals, want)
	result := must(next.EditLayers(next.ctx, client.LayersRequest{Action: client.LayerActionRevert}))(c)
	c.Check(result.Unsaved, Equals, "")
	c.Check(next.layerList(), DeepEquals, append(want, "3000 removed api"))
}

func (s *diskSuite) TestReadOnlyAtStart(c *C) {
	d := s.newDaemon(c, napper).withSocketOutside().start().settle()
	c.Assert(d.addReader("early", 1234), IsNil)
	d.stop()

	d.inNamespaces("-m", readOnlyDisk).start().settle()
	d.untilWarned("read-only file system")
	d.checkSupervises("nap")
	c.Check(must(d.Identities(d.ctx))(c)["early"], NotNil)
	unsaved := d.replan().ID
	c.Check(d.stop(), Equals, 0)

	d.start().settle()
	for range 3 {
		c.Check(idNumber(c, d.replan().ID), testutil.Above, idNumber(c, unsaved))
	}
}

func (s *diskSuite) TestReadOnlyWithNoRoomForTheSocket(c *C) {
	d := s.newDaemon(c, napper).inNamespaces("-m", readOnlyDisk).launch()
	pid := d.pidIn("nap.pid")
	d.untilLogged("there is no API socket")
	c.Check(d.stop(), Equals, 0)
	c.Check(pid, Not(Runs))
}

func (s *diskSuite) TestDamagedStateIsKeptAndNoIDIsReused(c *C) {
	for name, damage := range map[string]func([]byte) []byte{
		"cut in half":       func(file []byte) []byte { return file[:len(file)/2] },
		"cut to its header": func(file []byte) []byte { return file[:bytes.IndexByte(file, '\n')+1] },
		"zeroed":            func(file []byte) []byte { return make([]byte, len(file)) },
		"changed": func(file []byte) []byte {
			return bytes.ReplaceAll(file, []byte(`"ids"`), []byte(`"idz"`))
		},
	} {
		comment := Commentf("%s", name)
		d := s.run(c, napper)
		lastNotice := d.notify("example.com/before")
		lastChange := idNumber(c, d.replan().ID)
		d.stop()
		damaged := string(damage([]byte(d.read(journalFile))))
		d.write(journalFile, damaged)

		d.start().settle().untilWarned("kept the damaged file")
		d.checkSupervises("nap")
		c.Check(d.notify("example.com/after") > lastNotice, Equals, true, comment)
		c.Check(idNumber(c, d.replan().ID) > lastChange, Equals, true, comment)
		c.Check(d.stop(), Equals, 0, comment)
		c.Check(d.read(journalFile+".damaged"), Equals, damaged, comment)
		c.Check(slices.Contains(d.start().customKeys(), "example.com/after"), Equals, true, comment)
	}
}

func (s *diskSuite) TestNewerStateIsNeverWritten(c *C) {
	const newer = `{"format":"pebble-state","version":999}` + "\nanything at all\n"
	d := s.newDaemon(c, napper)
	d.write(journalFile, newer)
	d.start().settle().untilWarned("from a newer release")
	d.checkSupervises("nap")
	c.Check(d.addReader("lost", 1234), ErrorMatches, ".*from a newer release.*")
	c.Check(d.stop(), Equals, 0)
	c.Check(d.read(journalFile), Equals, newer)
}

func (s *diskSuite) TestABadReloadIsUndoneWhenFull(c *C) {
	d := s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: sh -c 'load() { cp small/conf loaded; }; trap load HUP; load; while :; do sleep 0.02; done'
		    working-dir: $WORK
		    files: {small/conf: {content: good}}
		    reload-signal: SIGHUP
		    on-check-failure: {up: restart}
		    update: {on-failure: rollback, monitor: 1h}
		checks:
		  up: {override: replace, period: 5s, timeout: 4s,
		       exec: {command: "sh -c 'cd $WORK; grep good loaded || test ! -e full'"}}`)
	d.inNamespaces("-m", "mkdir $WORK/small\nmount -t tmpfs -o size=64k tmpfs $WORK/small").start()
	d.until("the good file is loaded", func() bool { return d.read("loaded") == "good" })
	d.add("bad", "services: {web: {override: merge, files: {small/conf: {content: bad}}}}")
	d.replan()
	d.until("the bad file is loaded", func() bool { return d.read("loaded") == "bad" })
	c.Assert(os.WriteFile(d.inside("small/filler"), make([]byte, 1<<20), 0o600), ErrorMatches, ".*no space left.*")
	d.write("full", "")
	d.probeUntilStatusSays("up", "rolled back")
	d.until("the good file is loaded again", func() bool { return d.read("loaded") == "good" })
	c.Check(d.restarts("web"), Equals, 0)
}

func (s *diskSuite) TestAChangeWritesNoNewPathThatItCannotRecord(c *C) {
	d := s.newDaemon(c, `
		services:
		  web:
		    override: replace
		    startup: enabled
		    command: sleep 600
		    working-dir: $WORK
		    files: {conf: {content: first}}`)
	d.write("original", "the only copy")
	d.withSocketOutside().inNamespaces("-m", smallDisk).start().settle()
	d.fillSmallDisk()

	// A path that has a record can still be changed.
	d.add("edit", "services: {web: {override: merge, files: {conf: {content: second}}}}")
	d.replan()
	c.Check(d.read("conf"), Equals, "second")

	for _, path := range []string{"new", "original"} {
		d.add(path, "services: {web: {override: merge, files: {new: null, "+d.path(path)+": {content: added}}}}")
		_, stderr, code := d.tryCLI("replan")
		c.Check(code, Equals, 1)
		c.Check(stderr, Matches, `(?s).*cannot write ".*": a restarted daemon could not undo that: .*no space left.*`)
	}
	_, err := os.Stat(d.path("new"))
	c.Check(os.IsNotExist(err), Equals, true)
	c.Check(d.read("original"), Equals, "the only copy")
	c.Check(d.restarts("web"), Equals, 1)

	c.Assert(os.Remove(d.inside("pebble/filler")), IsNil)
	d.replan()
	c.Check(d.read("original"), Equals, "added")
}
