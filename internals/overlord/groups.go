package overlord

// If the daemon is killed, its services' processes can outlive it. This file records their process groups
// in the state file, so that the next daemon can end them before it starts a second copy of each service.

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
	// supervisorTable has one record, under supervisorKey, that identifies the running daemon. An orderly
	// shutdown deletes the record, so finding it at startup means that the last daemon was killed or
	// crashed.
	supervisorTable store.Table = "supervisor"
	supervisorKey   string      = "running"
	// groupTable has a savedGroup for each process group that is running.
	groupTable store.Table = "group"
)

// savedGroup is the stored record of a running process group. If Service is empty, the record's key is the
// service's name.
type savedGroup struct {
	process.Group
	Service string `json:"service,omitempty"`
}

// groupRecord keeps the stored process groups up to date, and cleans up after a daemon that was killed.
type groupRecord struct {
	store *store.Store
	// ownFile is the path of the store, if that is not the state file.
	ownFile string
	reaper  *process.Reaper
	// self identifies this daemon. Its Realm names the boot and the PID namespace in which its pids are
	// valid.
	self process.Supervisor
	// predecessor is the last daemon, if it did not shut down in order, and leftovers are the process
	// groups that it had recorded. Both are nil once replaceRecords has run.
	predecessor *process.Supervisor
	leftovers   map[string]savedGroup

	// running counts this daemon's process groups that have not ended.
	running atomic.Int64

	// survivors are the last daemon's processes that could not be ended.
	survivors atomic.Pointer[[]process.Leftover]
	// cancel is closed to abandon the clean-up of the leftovers.
	cancel chan struct{}
	// cleared is closed when that clean-up has finished or has been abandoned.
	cleared chan struct{}
}

// loadGroupRecord reads from the store which process groups the previous daemon left, and which daemon that
// was.
func loadGroupRecord(st *store.Store, reaper *process.Reaper) *groupRecord {
	g := &groupRecord{store: st, reaper: reaper, cancel: make(chan struct{}), cleared: make(chan struct{})}
	// When PID 1 exits, the kernel kills its whole namespace, so a daemon that is PID 1 has no leftovers to
	// find. In that case, and if /proc is unusable, self.Realm stays empty and no recorded group is ever
	// signalled.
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

// openGroupFile is loadGroupRecord for a daemon that has no state file.
func openGroupFile(path string, reaper *process.Reaper) *groupRecord {
	g := loadGroupRecord(store.Open(path), reaper)
	g.ownFile = path
	// A state file is written as the daemon starts, but nothing else would write this one.
	g.store.Put()
	return g
}

// replaceRecords deletes the last daemon's groups from the store, and records this daemon as the running
// one.
func (g *groupRecord) replaceRecords() {
	for key := range g.leftovers {
		g.store.PutLater(store.Record{Table: groupTable, Key: key})
	}
	g.store.PutLater(store.Record{Table: supervisorTable, Key: supervisorKey, Value: g.self})
	g.predecessor = nil
	g.leftovers = nil
}

// endLeftovers ends, in the background, the processes that the last daemon left running. It returns a
// channel that is closed when that is over.
func (g *groupRecord) endLeftovers(st *state.State, log *logger.Logger) <-chan struct{} {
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
		// Pids from another boot or PID namespace would now belong to unrelated processes.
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
			// This daemon is shutting down. The records stay, so that the next daemon can finish the
			// clean-up.
			return
		default:
		}
		for _, service := range slices.Compact(slices.Sorted(slices.Values(services))) {
			const reason = "the last daemon was killed, or crashed, while it ran"
			entry := client.HistoryEntry{Time: time.Now(), Service: service, Event: client.EventStop, Reason: reason}
			st.Remember(entry)
		}
		g.replaceRecords()
		// The store reports a failed write through its OnHealth callback.
		_ = g.store.Write()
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

// cancelCleanup abandons the work of endLeftovers, and waits until it has stopped.
func (g *groupRecord) cancelCleanup() {
	close(g.cancel)
	<-g.cleared
}

// update records that one of a service's process groups has begun or, if empty is true, has no process
// left.
func (g *groupRecord) update(config *plan.Config, group int, empty bool) {
	record := store.Record{Table: groupTable, Key: strconv.Itoa(group) + " " + config.Name}
	if empty {
		g.running.Add(-1)
		g.store.PutSoon(record)
		return
	}
	g.running.Add(1)
	record.Value = savedGroup{
		Group: process.Group{
			ID:         group,
			Began:      process.Now(),
			StopSignal: config.StopSignal,
			KillDelay:  config.KillDelay,
			Mark:       g.reaper.ServiceMark(config.Name),

			SignalsLeaderOnly: config.StopMode == plan.StopLeader,
			User:              g.reaper.ServiceUser(config.Name),
		},
		Service: config.Name,
	}
	// The record is written at once if it is the only way for the next daemon to find the group.
	if g.self.NeedsGroups() {
		g.store.Put(record)
	} else {
		g.store.PutSoon(record)
	}
}

// close records an orderly shutdown. If the last daemon's leftovers have not been cleaned up yet, its
// record stays. So does this daemon's, if it could not end all its own processes, so that the next one looks for them.
func (g *groupRecord) close() {
	leavesNothing := g.predecessor == nil && g.running.Load() == 0
	if leavesNothing {
		g.store.PutLater(store.Record{Table: supervisorTable, Key: supervisorKey})
	}
	if g.ownFile == "" {
		return
	}
	// If closing or removing the file fails, the only harm is that the next daemon looks for leftovers in vain.
	_ = g.store.Close()
	if leavesNothing {
		_ = os.Remove(g.ownFile)
	}
}
