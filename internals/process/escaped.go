package process

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/proc"
	"github.com/pebble/pebble/internals/sorting"
)

// This file finds escaped processes. Under ScopeGroup, a descendant that calls setsid leaves the process group, so it
// outlives its Process. The daemon has adopted it by then, and knows it by the Mark that it inherited.

// Mark returns the number that the process and its descendants inherit.
func (p *Process) Mark() Mark { return p.mark }

// Escaped lists the live descendants of the ended processes that had the given marks, oldest first. It reads all of
// /proc.
func Escaped(marks ...Mark) map[Mark][]proc.Stat {
	self := unix.Getpid()
	ancestorOf := func(st proc.Stat) (Mark, bool) {
		// Only an adopted orphan needs its mark read. Any other descendant is known by its parent.
		if st.Parent != self {
			return 0, false
		}
		mark, _ := markOf(st.PID)
		return mark, mark != 0 && slices.Contains(marks, mark)
	}
	found := make(map[Mark][]proc.Stat)
	for st, mark := range withDescendants(ownNamespace(), ancestorOf) {
		found[mark] = append(found[mark], st)
	}
	for _, list := range found {
		sorting.Sort(list, byStart)
	}
	return found
}

// KillEscaped kills what Escaped finds for a mark, and waits briefly for it to die, so that its ports are free. It
// returns how many processes it killed.
func KillEscaped(mark Mark) int {
	killed := make(map[identity]bool)
	for deadline := time.Now().Add(killWait); time.Now().Before(deadline); time.Sleep(orphanPoll) {
		// The list is read again each time, as a server may have forked a worker just before it died.
		remaining := Escaped(mark)[mark]
		if len(remaining) == 0 {
			break
		}
		for _, st := range remaining {
			if signalExactly(st, unix.SIGKILL) == nil {
				killed[identityOf(st)] = true
			}
		}
	}
	return len(killed)
}
