package planstate

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
)

// revertSuite runs a manager over a real layers directory and state file, and restarts it as a new daemon would.
type revertSuite struct {
	dir     string
	store   *store.Store
	manager *Manager
}

var _ = Suite(&revertSuite{})

const noSteps = "cannot revert: no earlier state .*"

func (s *revertSuite) SetUpTest(c *C) {
	s.dir = c.MkDir()
	s.store = store.Open("")
	c.Assert(os.Mkdir(filepath.Join(s.dir, dirName), 0o755), IsNil)
	s.writeFile(c, "001-base.yaml", service("db", "one"))
	s.restart(c)
}

func (s *revertSuite) TearDownTest(c *C) { c.Check(s.store.Close(), IsNil) }

func (s *revertSuite) journal() string { return filepath.Join(s.dir, "journal") }

func (s *revertSuite) restart(c *C) {
	c.Assert(s.store.Close(), IsNil)
	s.store = store.Open(s.journal())
	var err error
	s.manager, _, err = New(Options{Dir: s.dir, Log: logger.New(io.Discard, false), Store: s.store})
	c.Assert(err, IsNil)
}

func service(name, command string) string {
	return fmt.Sprintf("services: {%s: {override: merge, command: %q}}", name, command)
}

const needsDB = "services: {web: {override: replace, command: web, requires: [db]}}"

func (s *revertSuite) writeFile(c *C, name, text string) {
	c.Assert(os.WriteFile(filepath.Join(s.dir, dirName, name), []byte(text), 0o644), IsNil)
}

func (s *revertSuite) apply(c *C, u Update) {
	unsaved, err := s.manager.Apply(u)
	c.Assert(err, IsNil)
	c.Assert(unsaved, IsNil)
}

func adding(c *C, label, text string) Update {
	layer, err := Parse(label, label, []byte(text))
	c.Assert(err, IsNil)
	layer.Source = plan.SourceAPI
	return Update{Add: layer, Placement: plan.Placement{Combine: true}}
}

func (s *revertSuite) add(c *C, label, text string) { s.apply(c, adding(c, label, text)) }

func (s *revertSuite) revert() error {
	_, err := s.manager.Apply(Update{Revert: true})
	return err
}

// layers describes the stack, lowest first, as each layer's label followed by its services' commands.
func (s *revertSuite) layers() string {
	var described []string
	for _, layer := range s.manager.Plan().Layers {
		var commands []string
		for _, service := range layer.Services {
			commands = append(commands, string(service.Command))
		}
		slices.Sort(commands)
		described = append(described, layer.Label+":"+strings.Join(commands, "+"))
	}
	return strings.Join(described, " ")
}

func (s *revertSuite) checkRevertsTo(c *C, want string) {
	c.Assert(s.revert(), IsNil)
	c.Check(s.layers(), Equals, want)
}

func (s *revertSuite) TestEveryKindOfStepOutlivesTheDaemon(c *C) {
	s.add(c, "low", service("api", "a"))
	s.add(c, "high", service("web", "b"))
	s.add(c, "base", service("job", "c"))
	s.apply(c, Update{Remove: "low"})
	s.writeFile(c, "001-base.yaml", service("db", "two"))
	s.writeFile(c, "002-more.yaml", service("cache", "d"))
	s.apply(c, Update{Reread: true})

	s.restart(c)
	s.checkRevertsTo(c, "base:c+one high:b")
	s.checkRevertsTo(c, "base:c+one low:a high:b")
	s.checkRevertsTo(c, "base:one low:a high:b")
	s.checkRevertsTo(c, "base:one low:a")
	s.checkRevertsTo(c, "base:one")
	c.Check(s.revert(), ErrorMatches, noSteps)
}

func (s *revertSuite) TestTheRemovalOfAFilesLayerIsNoStepOnceTheLayerIsBack(c *C) {
	s.add(c, "app", service("web", "a"))
	s.apply(c, Update{Remove: "base"})
	s.restart(c)
	s.checkRevertsTo(c, "base:one")

	// The dropped step must have left the store, or it would now undo this change to the file.
	s.writeFile(c, "001-base.yaml", service("db", "two"))
	s.restart(c)
	c.Check(s.revert(), ErrorMatches, noSteps)
}

func (s *revertSuite) TestAStepThatNoLongerFitsIsSkipped(c *C) {
	s.add(c, "app", service("web", "a"))
	s.add(c, "needy", needsDB)
	s.apply(c, Update{Remove: "needy"})
	s.writeFile(c, "001-base.yaml", service("other", "two"))
	s.restart(c)

	// A dry run reports the fault, and keeps the step.
	_, err := s.manager.Try(Update{Revert: true})
	c.Check(err, ErrorMatches, `cannot revert: .* no longer valid: .*"db".*`)
	c.Check(s.revert(), ErrorMatches, `cannot revert: .* no longer valid: .*"db".*\n.* revert again .*`)
	c.Check(s.layers(), Equals, "base:two app:a")

	// The step that added the layer has nothing left to undo.
	s.checkRevertsTo(c, "base:two")
}

func (s *revertSuite) TestAnUnreadableStepIsSkipped(c *C) {
	for _, value := range []any{savedVersion{Serial: 1, YAML: "no-such-key: 1"}, "no object"} {
		s.add(c, "app", service("web", "a"))
		s.add(c, "app", service("web", "b"))
		s.add(c, "app", service("web", "c"))
		c.Assert(s.store.Commit(
			store.Record{Table: stepTable, Key: "3/api/app", Value: value},
			store.Record{Table: stepTable, Key: "no key of a step", Value: value},
		), IsNil)
		s.restart(c)
		c.Check(s.layers(), Equals, "base:one app:c")
		c.Check(s.revert(), ErrorMatches, `(?s)cannot revert: .* cannot read the saved copy of layer "app": .*`)
		s.restart(c)
		s.checkRevertsTo(c, "base:one app:a")
		s.checkRevertsTo(c, "base:one")
	}
}

func (s *revertSuite) TestARevertForgetsALayerThatWasLeftOut(c *C) {
	s.add(c, "needy", needsDB)
	s.writeFile(c, "001-base.yaml", service("other", "two"))
	s.restart(c)
	c.Check(s.manager.LeftOut(), DeepEquals, []string{"needy"})
	s.checkRevertsTo(c, "base:two")
	c.Check(s.manager.LeftOut(), HasLen, 0)
	s.restart(c)
	c.Check(s.manager.LeftOut(), HasLen, 0)
}

func (s *revertSuite) TestTryingALayerAfterARevertChangesNothing(c *C) {
	s.add(c, "a", service("a", "a"))
	s.add(c, "b", service("b", "b"))
	tried := adding(c, "tried", service("tried", "tried"))
	tried.Revert = true
	_, err := s.manager.Try(tried)
	c.Assert(err, IsNil)
	s.apply(c, Update{Reread: true})
	c.Check(s.layers(), Equals, "base:one a:a b:b")
}

func (s *revertSuite) TestStepsAreSavedAsWritten(c *C) {
	c.Assert(os.Setenv("REVERT_TEST", "hidden-value"), IsNil)
	defer os.Unsetenv("REVERT_TEST")
	s.writeFile(c, "001-base.yaml", "services: {db: {override: merge, expand-env: true, command: 'db ${REVERT_TEST}'}}")
	s.restart(c)
	c.Check(s.manager.Plan().Configs["db"].Argv, DeepEquals, []string{"db", "hidden-value"})
	s.apply(c, Update{Remove: "base"})
	text, err := os.ReadFile(s.journal())
	c.Assert(err, IsNil)
	c.Check(string(text), Matches, `(?s).*db \$\{REVERT_TEST\}.*`)
	c.Check(string(text), Not(Matches), "(?s).*hidden-value.*")
}

func (s *revertSuite) TestWhatARequestWritesDoesNotGrowWithTheLayers(c *C) {
	size := func() int64 {
		info, err := os.Stat(s.journal())
		c.Assert(err, IsNil)
		return info.Size()
	}
	s.add(c, "first", service("web", "a"))
	for i := range 100 {
		// The later layers leave the plan as it is, so they all join one step.
		text := service("web", fmt.Sprint(min(i, 50)))
		before := size()
		s.add(c, fmt.Sprint("layer", i), text)
		c.Assert(size()-before < 500, Equals, true, Commentf("layer %d took %d bytes", i, size()-before))
	}
	before := size()
	s.apply(c, Update{Reread: true})
	c.Check(size(), Equals, before)
}

// The model is the list of stacks from before each request that changed the plan. Restarts must not show in it.
func (s *revertSuite) TestRandomRequestsAndRestartsMatchAModel(c *C) {
	random := rand.New(rand.NewPCG(1, 2))
	planText := func() string {
		text, err := s.manager.Plan().YAML()
		c.Assert(err, IsNil)
		return string(text)
	}
	var earlier []string
	for range 600 {
		label := fmt.Sprint("layer", random.IntN(4))
		layersBefore, planBefore := s.layers(), planText()
		switch action := random.IntN(10); {
		case action < 5:
			s.add(c, label, service(fmt.Sprint("web", random.IntN(2)), fmt.Sprint(random.IntN(2))))
		case action < 7 && strings.Contains(layersBefore, label):
			s.apply(c, Update{Remove: label})
		case action < 9 && len(earlier) > 0:
			c.Assert(s.revert(), IsNil)
			c.Assert(s.layers(), Equals, earlier[len(earlier)-1])
			earlier = earlier[:len(earlier)-1]
			continue
		default:
			s.restart(c)
			c.Assert(s.layers(), Equals, layersBefore)
		}
		if planText() != planBefore {
			earlier = append(earlier[max(0, len(earlier)+1-maxReverts):], layersBefore)
		}
	}
	s.restart(c)
	for _, want := range slices.Backward(earlier) {
		s.checkRevertsTo(c, want)
	}
	c.Check(s.revert(), ErrorMatches, noSteps)
}
