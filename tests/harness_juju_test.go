package tests

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

// The harness's stand-in for Juju's unit agent.

// agent turns notices into hooks by the rules of Juju's unit agent.
type agent struct {
	d      *daemon
	cursor time.Time
	hooks  []string
}

// poll handles the notices past the cursor, waiting for the first.
func (a *agent) poll(wait time.Duration) {
	c := a.d.c
	for _, notice := range must(a.d.Notices(a.d.ctx, client.NoticeFilter{AllUsers: true, After: a.cursor, Wait: wait}))(c) {
		c.Assert(notice.LastRepeated.After(a.cursor), Equals, true, Commentf("notice %s is out of order", notice.ID))
		a.cursor = notice.LastRepeated
		switch kind := client.ChangeKind(notice.LastData["kind"]); {
		case notice.Type == client.NoticeCustom:
			a.hooks = append(a.hooks, "custom-notice "+notice.Key)
		case notice.Type != client.NoticeChangeUpdate:
		case kind == client.KindPerformCheck && a.endedIn(notice.Key, client.ChangeError):
			a.hooks = append(a.hooks, "check-failed "+notice.LastData["check-name"])
		case kind == client.KindRecoverCheck && a.endedIn(notice.Key, client.ChangeDone):
			a.hooks = append(a.hooks, "check-recovered "+notice.LastData["check-name"])
		}
	}
}

// endedIn takes a missing change to have the status, as Juju does.
func (a *agent) endedIn(id string, status client.ChangeStatus) bool {
	change, err := a.d.Change(a.d.ctx, id)
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return true
	}
	a.d.c.Assert(err, IsNil)
	return change.Status == status
}

// followUntil polls for as long as a condition does not hold.
func (a *agent) followUntil(what string, holds func() bool) {
	a.d.until(what, func() bool {
		a.poll(20 * time.Millisecond)
		return holds()
	})
}

// fired catches up, and returns the hooks since it was last called.
func (a *agent) fired() string {
	a.poll(0)
	hooks := strings.Join(a.hooks, ", ")
	a.hooks = nil
	return hooks
}

// breakCheck and mendCheck drive the check of switchable, while the agent follows.
func (a *agent) breakCheck() {
	a.d.write("broken", "")
	a.followUntil("the check is down", func() bool { return a.d.refresh("up").Info.Status == client.CheckDown })
}

func (a *agent) mendCheck() {
	a.d.c.Assert(os.Remove(a.d.path("broken")), IsNil)
	a.followUntil("the check is up", func() bool { return a.d.refresh("up").Info.Status == client.CheckUp })
}
