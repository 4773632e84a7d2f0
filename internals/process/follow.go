package process

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/proc"
)

// This file decides whether to follow a background server, which is a program that has daemonised. To
// follow it is to make it the service's main process, the one whose exit counts as the service's exit.
//
// When the main process of a tree (a child and all its descendants) exits with code 0 and leaves
// orphans, there are two possibilities. It may have been a launcher, and one of the orphans is the real
// server. Or it may have been the server, and the orphans are only helpers, such as the "tail -F" of an
// entrypoint script. The code here tells the two cases apart.

const (
	// launchWindow is how recently an orphan must have started for its age alone to mark it as a
	// background server.
	launchWindow = 10 * time.Second
	// setsidWait is how long a background server is given to leave the process group after its launcher's exit.
	setsidWait = 200 * time.Millisecond
	// commandWait bounds the time to read a process's command line. The kernel reads it from the
	// process's memory, so the read can block on any file system that the process is blocked on.
	commandWait = 500 * time.Millisecond
)

// backgroundServerAmong picks the orphan, if any, that takes the place of the main process. It picks the
// newest candidate, and prefers candidates that have left the process group, as background servers do.
// The caller holds the reaper's mu.
func (p *Process) backgroundServerAmong(members []orphan) (successor orphan, found bool) {
	candidates := slices.DeleteFunc(slices.Clone(members), func(o orphan) bool { return !p.mayBeBackgroundServer(o) })
	if slices.ContainsFunc(candidates, p.hasLeftGroup) {
		candidates = slices.DeleteFunc(candidates, func(o orphan) bool { return !p.hasLeftGroup(o) })
	}
	if len(candidates) == 0 {
		return orphan{}, false
	}
	return slices.MaxFunc(candidates, func(a, b orphan) int { return byStart(a.Stat, b.Stat) }), true
}

// serverOfStoppedLauncher finds the background server of a launcher that a stop has ended before it could exit by
// itself. pg_ctl, for one, waits while its server recovers. That server is owed the stop signal, and not a SIGKILL.
func (p *Process) serverOfStoppedLauncher(members []orphan) (server orphan, found bool) {
	// A server that leads a pool handles its stop signal, while a launcher dies of it.
	mayHaveBeenLauncher := p.follow && p.adopted.PID == 0 && p.exit.Code == 128+int(p.stopSignal)
	if p.stopSignal == 0 || p.killing || !mayHaveBeenLauncher {
		return orphan{}, false
	}
	isInBackground := func(o orphan) bool { return p.hasLeftGroup(o) && !o.Zombie }
	if i := slices.IndexFunc(members, isInBackground); i >= 0 {
		return members[i], true
	}
	return orphan{}, false
}

// awaitsSetsid reports whether it is too soon to choose among several orphans, because none has left the group yet. A
// server that daemonises calls setsid only after its fork, and its launcher may exit before that.
func (p *Process) awaitsSetsid(members []orphan) bool {
	hasNoFavourite := len(members) > 1 && !slices.ContainsFunc(members, p.hasLeftGroup)
	return hasNoFavourite && time.Since(p.mainEndedAt) < setsidWait
}

func byStart(a, b proc.Stat) int {
	return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.PID, b.PID))
}

// hasLeftGroup reports whether an orphan is in neither the main process's group nor the one that the service began
// in. The two differ once a background server has been followed.
func (p *Process) hasLeftGroup(o orphan) bool { return o.Group != p.mainGroup && o.Group != p.pid }

// mayBeBackgroundServer reports whether an orphan is a candidate to take the place of the main process.
func (p *Process) mayBeBackgroundServer(o orphan) bool {
	if byStart(o.Stat, p.adopted) < 0 {
		// The orphan is older than the main process that has just ended, so that process did not
		// fork it.
		return false
	}
	justLaunched := Ticks(o.Started)+Ticks(launchWindow/tick) >= Now()
	return p.hasLeftGroup(o) || justLaunched || p.isNewCopy(o)
}

// isNewCopy reports whether an orphan is a fresh start of the main process's own command, such as
// gunicorn and nginx make on SIGUSR2. A worker has the same command line too, but a worker was only
// forked, and has not executed a program.
func (p *Process) isNewCopy(o orphan) bool {
	return !o.OnlyForked && p.mainCommand != nil && slices.Equal(commandOf(o.PID), p.mainCommand)
}

// RememberCommand records the command line of the main process. The record is used to recognise a
// new copy of the server after the main process has ended, when /proc no longer has its command
// line. The command in the Spec cannot serve for this, because it is often a script that executes
// the server.
func (p *Process) RememberCommand() {
	if !p.follow || p.scope == ScopeGroup {
		return
	}
	main := p.Main()
	if main == 0 {
		return
	}
	command := commandOf(main)
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.main == main && command != nil {
		p.mainCommand = command
	}
}

// rememberCommandLater arranges to record the command of a new main process just before
// launchWindow ends. The command is not needed sooner, because until then every orphan of the
// process is young enough to be followed. The caller holds the reaper's mu.
func (p *Process) rememberCommandLater() {
	if p.follow && p.scope != ScopeGroup {
		p.commandTimer = time.AfterFunc(launchWindow-time.Second, p.RememberCommand)
	}
}

// commandOf returns the essential words of a process's command line, or nil if it cannot be read.
func commandOf(pid int) []string {
	ctx, cancel := context.WithTimeout(context.Background(), commandWait)
	defer cancel()
	file := "/proc/" + strconv.Itoa(pid) + "/cmdline"
	args, _ := pathguard.Do(ctx, file, func(visit func(string)) ([]string, error) {
		visit(file)
		return proc.Args(pid), nil
	})
	return essentialWords(args)
}

// essentialWords drops the parts of a command line that may differ when a program starts itself
// again: the directories of its interpreter and of its script, and the interpreter's own options.
// So "python -m gunicorn app" and "/bin/python /lib/gunicorn/__main__.py app" give the same words.
func essentialWords(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	words := []string{path.Base(strings.TrimSpace(args[0]))}
	rest := args[1:]
	script := slices.IndexFunc(rest, func(word string) bool { return !strings.HasPrefix(word, "-") })
	if script < 0 {
		return append(words, rest...)
	}
	words = append(words, path.Base(strings.TrimSuffix(rest[script], "/__main__.py")))
	return append(words, rest[script+1:]...)
}
