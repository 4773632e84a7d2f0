package notifystate

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/checkrules"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/supervise"
)

type notifySuite struct{ t *testing.T }

func Test(t *testing.T) {
	Suite(&notifySuite{t})
	TestingT(t)
}

// fakeService plays the part of one service, and collects the states in the notices that it causes.
type fakeService struct {
	manager    *Manager
	generation uint64
	listening  atomic.Bool
	states     chan string
}

func (l *fakeService) Raise(o state.Occurrence) { l.states <- o.Data["state"] }

// noticesOf runs a story on a fake clock, for a service that asks for the given topics. It returns
// the states in the resulting notices, separated by spaces.
func (s *notifySuite) noticesOf(topics []plan.Topic, story func(*fakeService)) (states string) {
	synctest.Test(s.t, func(*testing.T) {
		l := &fakeService{states: make(chan string, 1000)}
		l.manager = New(l.Raise, func(*plan.Plan, []string) []client.PortInfo {
			if l.listening.Load() {
				return []client.PortInfo{{Service: "web", Name: "http", State: client.PortListening}}
			}
			return nil
		})
		config := &plan.Config{
			Name:    "web",
			Notify:  topics,
			Backoff: plan.Backoff{Limit: 30 * time.Second},
			Ports:   map[string]*plan.Port{"http": {}},
		}
		l.manager.PlanChanged(&plan.Plan{Configs: map[string]*plan.Config{"web": config}})
		story(l)
		l.manager.Close()
		for len(l.states) > 0 {
			states += " " + <-l.states
		}
	})
	return strings.TrimSpace(states)
}

// run starts a process, makes it ready and listening, and lets it run for span.
func (l *fakeService) run(deliberate bool, span time.Duration) {
	l.generation++
	view := supervise.View{
		Service: checkrules.Service{Name: "web", Generation: l.generation, Deliberate: deliberate, Alive: true},
	}
	l.manager.ServiceChanged(view)
	view.Ready = true
	l.manager.ServiceChanged(view)
	l.listening.Store(true)
	time.Sleep(span)
}

// end ends the process. A nil exit stands for a stop that was requested.
func (l *fakeService) end(exit *process.Exit) {
	l.listening.Store(false)
	l.manager.ServiceChanged(
		supervise.View{Service: checkrules.Service{Name: "web", Generation: l.generation}, Exit: exit},
	)
}

func (s *notifySuite) TestCrashLoop(c *C) {
	loop := func(l *fakeService) {
		l.run(true, time.Hour)
		for range 20 {
			l.end(&process.Exit{Code: 1})
			l.run(false, 2*time.Second)
		}
		time.Sleep(time.Minute)
	}
	c.Check(s.noticesOf(nil, loop), Equals, "")
	c.Check(s.noticesOf([]plan.Topic{plan.TopicExit}, loop), Equals, "exited")
	c.Check(s.noticesOf([]plan.Topic{plan.TopicExit, plan.TopicReady}, loop), Equals, "ready exited ready")
	c.Check(s.noticesOf([]plan.Topic{plan.TopicPorts}, loop), Equals, "listening closed listening")
}

func (s *notifySuite) TestSeparateCrashesEachRaiseANotice(c *C) {
	c.Check(s.noticesOf([]plan.Topic{plan.TopicExit}, func(l *fakeService) {
		for i := range 3 {
			l.run(i == 0, time.Minute)
			l.end(&process.Exit{Code: 1})
		}
	}), Equals, "exited exited exited")
}

func (s *notifySuite) TestRequestedRestartIsNoExit(c *C) {
	c.Check(s.noticesOf([]plan.Topic{plan.TopicExit, plan.TopicReady}, func(l *fakeService) {
		for range 3 {
			l.run(true, time.Second)
			l.end(nil)
		}
	}), Equals, "ready ready ready")
}

func (*notifySuite) TestKeyWord(c *C) {
	for name, want := range map[string]string{
		"web":                    "web",
		"My__Web.1-":             "my-web-1",
		"日本":                     "[0-9a-f]{16}",
		strings.Repeat("a", 200): "[0-9a-f]{16}",
	} {
		c.Check(keyWord(name), Matches, want)
	}
}
