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

// agent stands in for Juju's unit agent, which polls the daemon's notices and turns some of them into
// hooks (events that a charm handles). It follows the same rules, and records the hooks that Juju would
// fire.
type agent struct {
	d *daemon
	// cursor is the time of the newest notice that has been handled.
	cursor time.Time
	// hooks lists the hooks since the last call of fired.
	hooks []string
}

// poll handles the notices that are newer than the cursor. If there are none, it waits up to wait for one.
func (a *agent) poll(wait time.Duration) {
	c := a.d.c
	filter := client.NoticeFilter{AllUsers: true, After: a.cursor, Wait: wait}
	for _, notice := range must(a.d.Notices(a.d.ctx, filter))(c) {
		c.Assert(notice.LastRepeated.After(a.cursor), Equals, true, Commentf("notice %s is out of order", notice.ID))
		a.cursor = notice.LastRepeated
		kind := client.ChangeKind(notice.LastData["kind"])
		switch {
		case notice.Type == client.NoticeCustom:
			a.hooks = append(a.hooks, "custom-notice "+notice.Key)
		case notice.Type != client.NoticeChangeUpdate:
			// Other types of notice fire no hook.
		case kind == client.KindPerformCheck && a.endedIn(notice.Key, client.ChangeError):
			a.hooks = append(a.hooks, "check-failed "+notice.LastData["check-name"])
		case kind == client.KindRecoverCheck && a.endedIn(notice.Key, client.ChangeDone):
			a.hooks = append(a.hooks, "check-recovered "+notice.LastData["check-name"])
		}
	}
}

// endedIn reports whether a change has the given status. As Juju does, it answers yes if the daemon no
// longer has the change.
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

// fired handles any new notices, and returns the hooks since the last call, joined by commas.
func (a *agent) fired() string {
	a.poll(0)
	hooks := strings.Join(a.hooks, ", ")
	a.hooks = nil
	return hooks
}

// breakCheck makes the check of the layer named switchable fail, and polls until the check is down.
func (a *agent) breakCheck() {
	a.d.write("broken", "")
	a.followUntil("the check is down", func() bool { return a.d.refresh("up").Info.Status == client.CheckDown })
}

// fixCheck undoes breakCheck, and polls until the check is up.
func (a *agent) fixCheck() {
	a.d.c.Assert(os.Remove(a.d.path("broken")), IsNil)
	a.followUntil("the check is up", func() bool { return a.d.refresh("up").Info.Status == client.CheckUp })
}
