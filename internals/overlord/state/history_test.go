package state

import (
	"fmt"
	"os"
	"strings"

	"gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

func (s *stateSuite) crash(service, output string) {
	s.Remember(client.HistoryEntry{Service: service, Event: client.EventExit, Crash: true, CrashOutput: output})
}

// crashOutputs returns the CrashOutput of each crash in the history of some services, or of all.
func (s *stateSuite) crashOutputs(services ...string) (outputs []string) {
	for _, entry := range s.History(services) {
		if entry.Crash {
			outputs = append(outputs, entry.CrashOutput)
		}
	}
	return outputs
}

func (s *stateSuite) TestOnlyTheNewestCrashKeepsItsOutput(c *check.C) {
	s.restart(c)
	s.crash("web", "first")
	s.crash("db", "other")
	s.restart(c)
	s.crash("web", "second")
	c.Check(s.crashOutputs(), check.DeepEquals, []string{"", "other", "second"})
	s.crash("web", "")
	s.restart(c)
	c.Check(s.crashOutputs(), check.DeepEquals, []string{"", "other", "", ""})
}

func (s *stateSuite) TestTheNewestCrashOutlastsLaterEntries(c *check.C) {
	s.restart(c)
	s.crash("web", "older")
	s.crash("web", "why")
	for range 3 {
		for range maxServiceHistory {
			s.Remember(client.HistoryEntry{Service: "web", Event: client.EventSignal})
		}
		s.restart(c)
		c.Check(s.History(nil), check.HasLen, maxServiceHistory)
		c.Check(s.crashOutputs(), check.DeepEquals, []string{"why"})
	}
	s.crash("web", "newer")
	c.Check(s.crashOutputs(), check.DeepEquals, []string{"newer"})
}

func (s *stateSuite) TestCrashOutputsGoBeforeAnyHistory(c *check.C) {
	const services = 600
	long := strings.Repeat("x", 16<<10)
	s.Remember(client.HistoryEntry{Service: "quiet"})
	for i := range services {
		s.crash(fmt.Sprint(i), long)
	}
	c.Check(s.History(nil), check.HasLen, 1+services)
	kept := len(strings.Join(s.crashOutputs(), ""))
	c.Check(kept, testutil.AtMost, maxHistoryText)
	c.Check(kept, testutil.AtLeast, maxHistoryText-2*len(long))
	c.Check(s.crashOutputs("0", fmt.Sprint(services-1)), check.DeepEquals, []string{"", long})
}

func (s *stateSuite) TestACrashLoopKeepsTheStateFileSmall(c *check.C) {
	s.restart(c)
	for range 500 {
		s.crash("web", strings.Repeat("x", 16<<10))
		c.Assert(s.store.Write(), check.IsNil)
	}
	s.restart(c)
	info, err := os.Stat(s.path)
	c.Assert(err, check.IsNil)
	c.Check(int(info.Size()), testutil.AtMost, 1<<20)
}
