package overlord

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/logger"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/store"
)

const (
	supervisorTable store.Table = "supervisor"
	supervisorKey               = "running"
	groupTable      store.Table = "group"
)

// savedGroup is a running group. In a record with no Service, the key is the service's name.
type savedGroup struct {
	process.Group
	Service string `json:"service,omitempty"`
}

// groupRecord keeps the running process groups on disk, so that after a
// "kill -9" the next daemon can end them before it starts a second copy.
type groupRecord struct {
	store  *store.Store
	reaper *process.Reaper
	self   process.Supervisor
	// What a daemon that did not shut down left behind.
	predecessor *process.Supervisor
	leftovers   map[string]savedGroup

	// survivors are the last daemon's processes that could not be ended.
	survivors atomic.Pointer[[]process.Leftover]

	cancel, cleared chan struct{}
}

func loadGroupRecord(st *store.Store, reaper *process.Reaper) *groupRecord {
	g := &groupRecord{store: st, reaper: reaper, cancel: make(chan struct{}), cleared: make(chan struct{})}
	// PID 1 takes its whole namespace with it. Otherwise, with no usable /proc,
	// the realm stays empty: then no recorded group is ever signalled.
	if os.Getpid() != 1 {
		if self, err := reaper.Self(); err == nil {
			g.self = self
		}
	}
	g.leftovers = store.Load[savedGroup](st, groupTable)
	if old, ok := store.Load[process.Supervisor](st, supervisorTable)[supervisorKey]; ok {
		g.predecessor = &old
	} else {
		g.replaceRecords()
	}
	return g
}

// replaceRecords replaces the last daemon's records with ours.
func (g *groupRecord) replaceRecords() {
	for key := range g.leftovers {
		g.store.PutLater(store.Record{Table: groupTable, Key: key})
	}
	g.store.PutLater(store.Record{Table: supervisorTable, Key: supervisorKey, Value: g.self})
	g.predecessor = nil
	g.leftovers = nil
}

// takeOver ends what the last daemon left, and returns a channel that is closed
// when that is over.
func (g *groupRecord) takeOver(st *state.State, log *logger.Logger) <-chan struct{} {
	if g.predecessor == nil {
		close(g.cleared)
		return g.cleared
	}
	go func() {
		defer close(g.cleared)
		log.Printf("The last daemon did not shut down in order.")
		var groups []process.Group
		var services []string
		for key, saved := range g.leftovers {
			groups = append(groups, saved.Group)
			services = append(services, cmp.Or(saved.Service, key))
		}
		if g.self.Realm != "" && g.self.Realm == g.predecessor.Realm {
			ended, remaining := g.predecessor.EndLeftovers(g.cancel, groups)
			if ended > 0 {
				log.Printf("Ended the processes that it left running (%d).", ended)
			}
			g.survivors.Store(&remaining)
			for _, reason := range g.reasons() {
				log.Printf("Warning: %s", reason.Message)
				st.Warn(reason.Message)
			}
		}
		select {
		case <-g.cancel:
			return // the records stay, for the next daemon
		default:
		}
		for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
			const reason = "the last daemon was killed, or crashed, while it ran"
			st.Remember(client.HistoryEntry{Time: time.Now(), Service: service, Event: client.EventStop, Reason: reason})
		}
		g.replaceRecords()
		_ = g.store.Write() // a failure is reported through the store's health
	}()
	return g.cleared
}

// reasons tells of the last daemon's processes that could not be ended, for as long as any of them runs.
func (g *groupRecord) reasons() []client.StatusReason {
	survivors := g.survivors.Load()
	if survivors == nil {
		return nil
	}
	running := slices.DeleteFunc(slices.Clone(*survivors), func(l process.Leftover) bool { return !l.Runs() })
	if len(running) == 0 {
		return nil
	}
	cause := fmt.Sprintf("process %d outlives SIGKILL", running[0].Pid)
	if running[0].Refusal != nil {
		cause = running[0].Refusal.Error()
	}
	message := fmt.Sprintf("the last daemon left %s that cannot be ended, so a service may be running twice: %s",
		phrase.Count(len(running), "process", "processes"), cause)
	return []client.StatusReason{
		{Kind: client.ReasonDaemon, Name: "leftovers", Status: client.StateDegraded, Message: message},
	}
}

func (g *groupRecord) stopTakingOver() {
	close(g.cancel)
	<-g.cleared
}

// update records that one of a service's groups has begun, or is empty.
func (g *groupRecord) update(config *plan.Config, group int, empty bool) {
	record := store.Record{Table: groupTable, Key: strconv.Itoa(group) + " " + config.Name}
	if empty {
		g.store.PutSoon(record)
		return
	}
	record.Value = savedGroup{
		Group: process.Group{
			ID: group, Began: process.Now(), StopSignal: config.StopSignal, KillDelay: config.KillDelay, Mark: g.reaper.ServiceMark(config.Name),
		},
		Service: config.Name,
	}
	if g.self.NeedsGroups() {
		g.store.Put(record)
	} else {
		g.store.PutSoon(record)
	}
}

func (g *groupRecord) close() {
	if g.predecessor == nil {
		g.store.PutLater(store.Record{Table: supervisorTable, Key: supervisorKey})
	}
}
