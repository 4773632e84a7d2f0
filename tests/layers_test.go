package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// layersSuite tests adding, removing, rereading and saving layers, and the validate and preview commands.
type layersSuite struct{ fixture }

var _ = suite(&layersSuite{})

// refusal runs a command that should fail, and returns its stderr.
func (d *daemon) refusal(args ...string) string {
	_, stderr, code := d.tryCLI(args...)
	d.c.Check(code, Equals, 1, Commentf("%v", args))
	return stderr
}

func (s *layersSuite) TestOverrideRemove(c *C) {
	d := s.run(c, "services:"+idler("web", "")+"\nchecks: {up: {override: replace, exec: {command: 'true'}}}\n"+
		"log-targets: {out: {override: replace, type: loki, location: 'http://127.0.0.1:1'}}")
	pid := d.service("web").PID
	gone := d.write("gone.yaml", "services: {web: {override: remove}, never: {override: remove}}\n"+
		"checks: {up: {override: remove}}\nlog-targets: {out: {override: remove}}")
	c.Check(d.cli("add", "gone", gone, "--dry-run"), Matches, `(?s).*\nweb +stop +removed .*`)
	c.Check(d.layerList(), HasLen, 1)
	d.cli("add", "gone", gone, "--replan")
	c.Check(d.cli("plan"), Equals, "{}\n")
	c.Check(pid, Not(Runs))

	d.cli("remove-layer", "gone")
	d.replan()
	c.Check(d.service("web").Current, Equals, client.ServiceActive)
	c.Check(d.check("up").Status, Equals, client.CheckUp)
}

func (s *layersSuite) TestRemoveKeepsThePlanValid(c *C) {
	d := s.run(c, "services:"+idler("db", ""))
	d.add("app", "services:"+idler("app", "requires: [db]"))
	c.Check(d.refusal("remove-layer", "base"), Contains, `names service "db"`)
	c.Check(d.refusal("remove-layer", "nope"), Contains, `"nope"`)
	c.Check(d.layerList(), DeepEquals, []string{"1000 base file", "2000 app api"})
}

func (s *layersSuite) TestRereadKeepsAddedLayers(c *C) {
	d := s.run(c, "services:"+recorder("web", "$A-$B-$C", "environment: {A: a}"))
	d.untilSeen("web", "a--")
	d.add("base", "services: {web: {override: merge, environment: {B: b}}}")
	d.add("top", "services: {web: {override: merge, environment: {C: c}}}")
	d.write("pebble/layers/001-base.yaml", d.expand("services:"+recorder("web", "$A-$B-$C", "environment: {A: new}")))
	d.write("pebble/layers/002-more.yaml", "services: {web: {override: merge, environment: {C: beneath}}}")

	plan := d.cli("plan")
	c.Check(d.cli("replan", "--reread", "--dry-run"), Contains, "environment.A, environment.B, environment.C")
	broken := d.write("pebble/layers/003-broken.yaml", "services:\n  web:\n    override: merge\n    comand: x\n")
	c.Check(d.refusal("replan", "--reread"), Matches, `(?s).*003-broken.yaml:4: .*did you mean "command".*`)
	c.Check(d.cli("plan"), Equals, plan)

	c.Assert(os.Remove(broken), IsNil)
	d.cli("replan", "--reread")
	d.untilSeen("web", "a--", "new-b-c")
	c.Check(d.layerList(), DeepEquals, []string{"1000 base file", "2000 more file", "3000 top api"})
}

func (s *layersSuite) TestRereadRefusesAFaultInAYmlLayerThatIsInUse(c *C) {
	const file = "pebble/layers/002-more.yml"
	d := s.run(c, "services:"+idler("web", ""))
	d.write(file, "services:"+idler("more", ""))
	d.write("pebble/layers/003-dormant.yml", ": :")
	d.cli("replan", "--reread")
	want := []string{"1000 base file", "2000 more file"}
	c.Assert(d.layerList(), DeepEquals, want)

	for text, fault := range map[string]string{
		"services: {more: {override: replace, comand: sleep 600}}": `did you mean "command"`,
		"services: {more: {override: merge}}":                      `needs a "command"`,
	} {
		d.write(file, text)
		c.Check(d.refusal("replan", "--reread"), Matches, `(?s).*002-more.yml.*`+fault+`.*`)
		c.Check(d.layerList(), DeepEquals, want)
	}

	d.write("pebble/layers/002-more.yaml", "services:"+idler("more", ""))
	d.cli("replan", "--reread")
	c.Check(d.layerList(), DeepEquals, want)
	c.Check(d.restarts("more"), Equals, 0)
}

func (s *layersSuite) TestPersistLayers(c *C) {
	d := s.run(c, "services:"+idler("web", "ports: {a: 1, b: 2}")+idler("old", ""), "--persist-layers")
	d.add("zed", `
		services:
		  web:
		    override: merge
		    ports: {a: null, c: 3/udp}
		    environment: {V: zed}
		  old: {override: remove}`)
	d.add("abc", "services: {web: {override: merge, environment: {V: abc}, auto-replan: false}}")
	d.add("zed", "services:"+idler("new", `environment: {P: "${ports.b}"}`))
	d.add("base", "services: {web: {override: merge, summary: combined}}")
	d.add("dropped", "services:"+idler("dropped", ""))
	d.cli("remove-layer", "dropped")
	plan := d.cli("plan")
	hash := d.service("web").PlanHash

	d.stopWith(syscall.SIGKILL)
	d.start("--persist-layers")
	c.Check(d.cli("plan"), Equals, plan)
	c.Check(d.service("web").PlanHash, Equals, hash)
	d.stop()
	c.Check(d.start().layerList(), DeepEquals, []string{"1000 base file"})
}

func (s *layersSuite) TestSavedLayerThatNoLongerFitsIsSetAside(c *C) {
	d := s.run(c, "services:"+idler("db", ""), "--persist-layers")
	d.add("needy", "services:"+idler("needy", "requires: [db]"))
	d.add("fine", "services:"+idler("fine", ""))
	d.stop()
	base := d.read("pebble/layers/001-base.yaml")
	d.write("pebble/layers/001-base.yaml", "summary: no db")
	d.start("--persist-layers").untilWarned(`cannot restore layer "needy"`)
	c.Check(d.layerList(), DeepEquals, []string{"1000 base file", "2000 fine api"})

	c.Check(d.untilReason("layers", `"needy"`).Status, Equals, client.StateDegraded)
	d.cli("remove-layer", "needy")
	d.untilStatus(client.StateOK)
	d.stop()
	d.write("pebble/layers/001-base.yaml", base)
	c.Check(d.start("--persist-layers").layerList(), DeepEquals, []string{"1000 base file", "2000 fine api"})
}

func (s *layersSuite) TestValidateListsEveryError(c *C) {
	d := s.newDaemon(c, "services:"+idler("web", ""))
	c.Check(d.cli("validate"), Equals, "The layers are valid.\n")
	d.write("pebble/layers/002-bad.yaml", d.expand(`services:
	  web:
	    override: merge
	    environmnt: {A: b}
	    ports: {http: 70000}
	    requires: [dbb]`))
	d.write("pebble/layers/003-worse.yaml", d.expand(`checks:
	  up:
	    override: replace
	    period: soon
	    tcp: {port: 1}
	`))
	report := d.refusal("validate")
	for _, fault := range []string{
		`002-bad.yaml:4: .*did you mean "environment"`, `002-bad.yaml:5: .*1 to 65535`, `002-bad.yaml:6: .*"dbb"`,
		`003-worse.yaml:4: .*soon`, `found 4 problems`,
	} {
		c.Check(report, Matches, "(?s:.*)"+fault+"(?s:.*)")
	}
	c.Check(d.refusal("validate", "nope.yaml"), Contains, "nope.yaml: no such file")

	d.write("empty/README", "")
	_, stderr, _ := d.tryCLI("validate", "empty")
	c.Check(stderr, Contains, `There are no layers in "empty"`)

	d.write("a/web.yaml", "services:"+idler("web", ""))
	d.write("b/web.yaml", "services: {web: {override: merge, summary: one stack}}")
	d.cli("validate", "a/web.yaml", "b/web.yaml")
	c.Check(d.refusal("validate", "b/web.yaml"), Contains, `needs a "command"`)
}

func (s *layersSuite) TestNewCommandsChangeNothingUpstream(c *C) {
	peer := os.Getenv("PEER")
	if peer == "" {
		c.Skip("PEER does not name an upstream binary")
	}
	d := s.newDaemon(c, "services: {web: {override: replace, startup: enabled, command: sleep 600}}")
	d.prepare = func(cmd *exec.Cmd) { cmd.Path = peer }
	d.start("--hold")
	layer := d.write("more.yaml", "services: {web: {override: merge, command: sleep 601}}")
	plan := d.cli("plan")
	for _, command := range []string{
		"replan --dry-run", "replan --reread", "replan --reread --dry-run", "add more " + layer + " --dry-run",
		"layers", "remove-layer base", "status", "status --wait 1m", "status --watch", "history", "ports",
	} {
		c.Check(d.refusal(strings.Fields(command)...), Matches, "error: .*daemon (lacks|does not support).*\n",
			Commentf(command))
	}
	c.Check(d.cli("plan"), Equals, plan)
	c.Check(must(d.Changes(d.ctx, client.ChangeFilter{}))(c), HasLen, 0)
}

// randomEntry returns a layer with a random definition of service number i, which may depend on a
// service with a lower number.
func randomEntry(random *rand.Rand, i int) string {
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	const daemon = `command: "sh -c 'exec sleep 600'", ready: {delay: 1ms}`
	const job = `command: "true", type: oneshot`
	const reloads = ", reload-signal: SIGWINCH"
	entry := pick(daemon, daemon, daemon, job, job+", creates: $WORK/file0") +
		pick(", startup: enabled", ", startup: enabled", "") +
		pick("", "", ", environment: {V: a}", ", env-files: [-$WORK/file1]") +
		pick("", ", watch: [$WORK/file0]", ", watch: [$WORK/file1]"+reloads, ", watch: [$WORK/file0]"+reloads) +
		pick("", ", kill-delay: 3s", ", preflight: 'true'")
	if i > 0 {
		requires := fmt.Sprintf(", requires: [p%d]", random.IntN(i))
		after := fmt.Sprintf(", after: [p%d]", random.IntN(i))
		entry += pick("", requires, after)
	}
	return fmt.Sprintf("services: {p%d: {override: replace, %s}}", i, entry)
}

// The test learns what a replan really did from the history, which is written as processes start and stop.
func (s *layersSuite) TestPreviewAgreesWithTheReplanThatFollows(c *C) {
	const services, rounds = 5, 60
	tally := map[client.PreviewAction]int{}
	for seed := range uint64(4) {
		d := s.run(c, "summary: empty")
		random := rand.New(rand.NewPCG(seed, 0))
		for round := range rounds {
			where := Commentf("seed %d, round %d", seed, round)
			for range random.IntN(3) {
				d.actAtRandom(random, random.IntN(services))
			}
			entry := randomEntry(random, random.IntN(services))
			layer := client.Layer{Label: "top", Combine: true, YAML: d.expand(entry)}
			preview, refused := d.Preview(d.ctx, client.PreviewRequest{Layer: layer})
			if err := d.AddLayer(d.ctx, layer); err != nil || refused != nil {
				c.Assert([]bool{err != nil, refused != nil}, DeepEquals, []bool{true, true}, where)
				continue
			}
			promised := map[string]client.PreviewAction{}
			for _, step := range preview.Services {
				promised[step.Name] = step.Action
				tally[step.Action]++
			}
			change := d.replan()
			c.Assert(d.actionsSince(change), DeepEquals, promised, where)
			c.Assert(must(d.Preview(d.ctx, client.PreviewRequest{}))(c).Services, HasLen, 0, where)
		}
		d.stop()
	}
	c.Logf("%v", tally)
	c.Check(tally, HasLen, 4)
}

// actAtRandom makes a random request about service number i, or changes a file. The daemon may refuse the
// request.
func (d *daemon) actAtRandom(random *rand.Rand, i int) {
	name := fmt.Sprintf("p%d", i)
	file := fmt.Sprintf("file%d", i%2)
	await := func(id string, err error) {
		if err == nil {
			d.try(id, nil)
		}
	}
	switch random.IntN(8) {
	case 0:
		await(d.Stop(d.ctx, name))
	case 1:
		await(d.Start(d.ctx, name))
	case 2:
		_ = d.tryAdd("top", "services: {"+name+": {override: remove}}")
	case 3:
		_ = os.Remove(d.path(file))
	case 4:
		_ = d.tryAdd("top", randomEntry(random, i))
	default:
		d.write(file, fmt.Sprintf("F=%d", random.IntN(3)))
	}
}

// actionsSince sums up what has happened to each service since a change began.
func (d *daemon) actionsSince(change client.Change) map[string]client.PreviewAction {
	history := slices.DeleteFunc(must(d.History(d.ctx))(d.c), func(entry client.HistoryEntry) bool {
		return entry.Time.Before(change.SpawnTime) || entry.Event == client.EventExit
	})
	actions := map[string]client.PreviewAction{}
	for _, entry := range history {
		actions[entry.Service] += client.PreviewAction(entry.Event)
		if actions[entry.Service] == "stopstart" {
			actions[entry.Service] = client.PreviewRestart
		}
	}
	return actions
}

func (s *layersSuite) TestExtensionKeysSurviveCombiningAndSaving(c *C) {
	const anchored = "x-base: &base {override: replace, command: sleep 600}\nservices: {%s: *base}"
	d := s.run(c, fmt.Sprintf(anchored, "filed"), "--persist-layers")
	d.add("added", fmt.Sprintf(anchored, "first"))
	d.add("added", fmt.Sprintf(anchored, "second"))
	d.add("empty", "x-only: 1")
	before := d.cli("plan")
	c.Check(strings.Count(before, "command: sleep 600"), Equals, 3)
	c.Check(before, Not(Contains), "x-")
	d.stop()
	c.Check(d.start("--persist-layers").cli("plan"), Equals, before)
}
