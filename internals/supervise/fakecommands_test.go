package supervise

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file runs the preflights, reloads and stop-commands of the simulator's world.

// commandResult returns how a revision's preflight command or reload command would end now.
func (w *world) commandResult(config *plan.Revision) CommandResult {
	readsInput := len(config.Watch) > 0 || len(config.EnvFiles) > 0
	hasBadInput := readsInput && w.service(config.Name).contents == badContents
	declaresBadFile := contentsOf(config) == "file:"+badContents
	if w.mannerOf(config) == "refused" || hasBadInput || declaresBadFile {
		return CommandResult{Exit: process.Exit{Code: 1}}
	}
	return CommandResult{}
}

// preflight queues a preflight behind the spawns that are under way, as it writes files and opens sockets too.
func (w *world) preflight(e Preflight) {
	s := w.service(e.Revision.Name)
	if s.passed == nil {
		s.passed = make(map[string]bool)
	}
	w.inTurn(&w.spawnsFree, time.Millisecond, func() {
		if !slices.Contains(w.cancelled, e.ID) {
			w.runPreflight(s, e)
		}
	})
}

func (w *world) runPreflight(s *fakeService, e Preflight) {
	result := Preflighted{ID: e.ID, Unrunnable: w.putFiles(s, e.Revision)}
	if result.Unrunnable != nil {
		w.step(result)
		return
	}
	if w.mannerOf(e.Revision) == "missing" {
		result.Unrunnable = errors.New("no such program")
		result.FixableOnDisk = true
	} else if holder := w.openSockets(e.Revision); slices.Contains(e.Leaving, holder) {
		result.PortsBusy = true
	} else if holder != "" {
		result.Unrunnable = unix.EADDRINUSE
	}
	var takes time.Duration
	if e.Revision.Preflight != nil {
		result.Command = w.commandResult(e.Revision)
		takes = pick(w.random, 10*time.Millisecond, 10*time.Millisecond, time.Second)
	}
	w.after(takes, func() {
		if !result.Command.failed() {
			s.passed[e.Revision.Hash] = true
		}
		w.step(result)
	})
}

// reload queues a reload behind the spawns that are under way, as it writes files too.
func (w *world) reload(e RunReload) {
	p := w.process(e.Process)
	w.inTurn(&w.spawnsFree, time.Millisecond, func() {
		if !slices.Contains(w.cancelled, e.ID) {
			w.runReload(p, e)
		}
	})
}

func (w *world) runReload(p *fakeProcess, e RunReload) {
	result := Reloaded{ID: e.ID, Unwritten: w.putFiles(p.service, e.Revision)}
	var takes time.Duration
	switch {
	case result.Unwritten != nil:
		// The process is not asked to reload files that could not be written.
	case e.Revision.ReloadCommand != nil:
		result.Command = w.commandResult(e.Revision)
		if p.isHung {
			result.Command = CommandResult{Exit: process.Exit{Code: 1}}
		}
		takes = cmp.Or(w.reloadTime, 20*time.Millisecond)
		if !result.Command.failed() {
			w.load(p, e.Revision)
		}
	case w.faulty && p.manner == "unsignallable":
		result.Command.Err = unix.EPERM
	default:
		w.load(p, e.Revision)
	}
	w.after(takes, func() { w.step(result) })
}

// runStopCommand runs a stop-command, which may or may not stop the process, and may outlast the kill-delay.
func (w *world) runStopCommand(e RunStop) {
	p := w.process(e.Process)
	p.signalled = true
	if oneIn(w.random, 2) {
		w.signal(p, Signal{Signal: unix.SIGTERM})
	}
	takes := pick(w.random, 5*time.Millisecond, 5*time.Millisecond, 3*time.Second)
	w.after(takes, func() { w.step(StopCommandEnded{Process: e.Process}) })
}

// cancel calls off a command that has not begun, or a spawn that has stalled. A command that has begun still sends
// its answer, which the core must ignore.
func (w *world) cancel(id WorkID) {
	w.cancelled = append(w.cancelled, id)
	if p := w.core.processes[ProcessID(id)]; p != nil && p.phase == spawning {
		w.seen["a stalled spawn is called off"] = true
		stalled := w.process(p.id)
		w.after(time.Millisecond, func() { w.failSpawn(stalled, context.Canceled) })
	}
}
