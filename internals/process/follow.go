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

// When the main process of a tree exits with code 0 and leaves orphans, either it was a
// launcher and one of them is the real server, or it was the server and they are helpers,
// such as the "tail -F" of an entrypoint script. This file tells the two apart.

const (
	// launchWindow is how lately an orphan must have begun to pass for a daemon on that ground alone.
	launchWindow = 10 * time.Second
	// commandWait bounds the reading of a command line, which waits for the process's
	// memory, and so for any file system that the process is blocked on.
	commandWait = 500 * time.Millisecond
)

// daemonAmong picks the orphan that takes the place of the main process, if one does:
// the newest that may, and by preference one that has left the group, as daemons do.
// The caller holds mu.
func (p *Process) daemonAmong(members []orphan) (successor orphan, found bool) {
	candidates := slices.DeleteFunc(slices.Clone(members), func(o orphan) bool { return !p.maySucceed(o) })
	if slices.ContainsFunc(candidates, p.hasLeftGroup) {
		candidates = slices.DeleteFunc(candidates, func(o orphan) bool { return !p.hasLeftGroup(o) })
	}
	if len(candidates) == 0 {
		return orphan{}, false
	}
	return slices.MaxFunc(candidates, func(a, b orphan) int { return byStart(a.Stat, b.Stat) }), true
}

func byStart(a, b proc.Stat) int {
	return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.PID, b.PID))
}

func (p *Process) hasLeftGroup(o orphan) bool { return o.Group != p.mainGroup }

func (p *Process) maySucceed(o orphan) bool {
	if byStart(o.Stat, p.adopted) < 0 {
		return false // it is older than the main process that has ended, so was not forked by it
	}
	justLaunched := Ticks(o.Started)+Ticks(launchWindow/tick) >= Now()
	return p.hasLeftGroup(o) || justLaunched || p.isNewCopy(o)
}

// isNewCopy reports whether the main process had started its own command afresh, as
// gunicorn and nginx do on SIGUSR2. A worker has the same command, but was only forked.
func (p *Process) isNewCopy(o orphan) bool {
	return !o.OnlyForked && p.mainCommand != nil && slices.Equal(commandOf(o.PID), p.mainCommand)
}

// RememberCommand notes what the main process runs, so that a new copy can be recognised
// once the process has ended and no longer tells. The spawned command will not do, as it
// is often a script that executes the server.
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

// rememberCommandLater notes the command of a new main process just before it is first
// needed. Until then, any orphan of the process is young enough to be followed.
// The caller holds mu.
func (p *Process) rememberCommandLater() {
	if p.follow && p.scope != ScopeGroup {
		p.commandTimer = time.AfterFunc(launchWindow-time.Second, p.RememberCommand)
	}
}

// commandOf returns a process's command line in a form that survives starting it afresh, or nil.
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

// essentialWords drops what a program does not know when it starts itself again: the
// directories of its interpreter and its script, and the interpreter's own options.
// So "python -m gunicorn app" and "/bin/python /lib/gunicorn/__main__.py app" are alike.
func essentialWords(args []string) []string {
	if len(args) == 0 {
		return nil
	}
	words, rest := []string{path.Base(strings.TrimSpace(args[0]))}, args[1:]
	script := slices.IndexFunc(rest, func(word string) bool { return !strings.HasPrefix(word, "-") })
	if script < 0 {
		return append(words, rest...)
	}
	words = append(words, path.Base(strings.TrimSuffix(rest[script], "/__main__.py")))
	return append(words, rest[script+1:]...)
}
