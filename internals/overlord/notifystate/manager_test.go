package notifystate

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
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

// life drives one service, and collects the states in its notices.
type life struct {
	manager      *Manager
	generation   uint64
	listening    atomic.Bool
	lastNotified chan string
}

func (l *life) Raise(o state.Occurrence) { l.lastNotified <- o.Data["state"] }

func (s *notifySuite) live(topics []plan.Topic, story func(*life)) (lastNotified string) {
	synctest.Test(s.t, func(*testing.T) {
		l := &life{lastNotified: make(chan string, 1000)}
		l.manager = New(l.Raise, func(*plan.Plan, []string) []client.PortInfo {
			if l.listening.Load() {
				return []client.PortInfo{{Service: "web", Name: "http", State: client.PortListening}}
			}
			return nil
		})
		config := &plan.Config{Name: "web", Notify: topics, Backoff: plan.Backoff{Limit: 30 * time.Second}, Ports: map[string]*plan.Port{"http": {}}}
		l.manager.PlanChanged(&plan.Plan{Configs: map[string]*plan.Config{"web": config}})
		story(l)
		l.manager.Close()
		for len(l.lastNotified) > 0 {
			lastNotified += " " + <-l.lastNotified
		}
	})
	return strings.TrimSpace(lastNotified)
}

// run starts a process, which is soon ready, and lets it run.
func (l *life) run(deliberate bool, span time.Duration) {
	l.generation++
	l.manager.ServiceChanged(supervise.View{Name: "web", Generation: l.generation, Deliberate: deliberate, Alive: true})
	l.manager.ServiceChanged(supervise.View{Name: "web", Generation: l.generation, Deliberate: deliberate, Alive: true, Ready: true})
	l.listening.Store(true)
	time.Sleep(span)
}

func (l *life) end(exit *process.Exit) {
	l.listening.Store(false)
	l.manager.ServiceChanged(supervise.View{Name: "web", Generation: l.generation, Exit: exit})
}

func (s *notifySuite) TestCrashLoop(c *C) {
	loop := func(l *life) {
		l.run(true, time.Hour)
		for range 20 {
			l.end(&process.Exit{Code: 1})
			l.run(false, 2*time.Second)
		}
		time.Sleep(time.Minute)
	}
	c.Check(s.live(nil, loop), Equals, "")
	c.Check(s.live([]plan.Topic{plan.TopicExit}, loop), Equals, "exited")
	c.Check(s.live([]plan.Topic{plan.TopicExit, plan.TopicReady}, loop), Equals, "ready exited ready")
	c.Check(s.live([]plan.Topic{plan.TopicPorts}, loop), Equals, "listening closed listening")
}

func (s *notifySuite) TestSeparateCrashesAreEachNews(c *C) {
	c.Check(s.live([]plan.Topic{plan.TopicExit}, func(l *life) {
		for i := range 3 {
			l.run(i == 0, time.Minute)
			l.end(&process.Exit{Code: 1})
		}
	}), Equals, "exited exited exited")
}

func (s *notifySuite) TestRequestedRestartIsNoExit(c *C) {
	c.Check(s.live([]plan.Topic{plan.TopicExit, plan.TopicReady}, func(l *life) {
		for range 3 {
			l.run(true, time.Second)
			l.end(nil)
		}
	}), Equals, "ready ready ready")
}

func (*notifySuite) TestFold(c *C) {
	for name, want := range map[string]string{"web": "web", "My__Web.1-": "my-web-1", "日本": "[0-9a-f]{16}", strings.Repeat("a", 200): "[0-9a-f]{16}"} {
		c.Check(keyWord(name), Matches, want)
	}
}
