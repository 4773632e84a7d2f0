package process

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// survivors tracks the commands that Run has killed and that have not died yet. A command survives
// SIGKILL if the kernel refuses the signal, or if the command is blocked on a hung file system. Run
// starts no second copy of such a command. Otherwise an exec check would add a process at each
// probe, until the container reached its limit on processes.
type survivors struct {
	mu        sync.Mutex
	byCommand map[string]*survivor
}

type survivor struct {
	process  *Process
	killedAt time.Time
	// refusal is nil if the kernel accepted the signal.
	refusal error
}

// SurvivorError says that a command was not run, because its previous run timed out and is still
// alive.
type SurvivorError struct {
	Pid int
	// Refusal is why the kernel refused to kill the previous run. It is nil if the signal was
	// accepted.
	Refusal error
}

func (e *SurvivorError) Error() string {
	if e.Refusal != nil {
		return "its last run has not ended: " + e.Refusal.Error()
	}
	return fmt.Sprintf("its last run has not ended: process %d outlives SIGKILL, as on a hung file system", e.Pid)
}

// commandKey returns a key that is the same for each run of a repeated command.
func commandKey(spec Spec) string {
	return fmt.Sprintf("%q %q %q %q %v", spec.Service, spec.Dir, spec.Argv, spec.Env, spec.Account)
}

// kill sends SIGKILL to a command's group, and remembers the command until it has died. The only
// error is a RefusedError.
func (s *survivors) kill(spec Spec, p *Process) error {
	key := commandKey(spec)
	last := &survivor{process: p, killedAt: time.Now()}
	if err := p.SignalGroup(unix.SIGKILL); IsRefused(err) {
		last.refusal = err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byCommand == nil {
		s.byCommand = make(map[string]*survivor)
	}
	s.byCommand[key] = last
	go func() {
		select {
		case <-p.Exited():
		case <-p.reaper.closing:
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.byCommand[key] == last {
			delete(s.byCommand, key)
		}
	}()
	return last.refusal
}

// await returns nil once no killed run of the command is alive, or an error if ctx ends first.
func (s *survivors) await(ctx context.Context, spec Spec) error {
	var last *survivor
	s.mu.Lock()
	if len(s.byCommand) > 0 {
		last = s.byCommand[commandKey(spec)]
	}
	s.mu.Unlock()
	if last == nil {
		return nil
	}
	select {
	case <-last.process.Exited():
		return nil
	case <-ctx.Done():
	}
	isStuck := last.refusal != nil || time.Since(last.killedAt) >= killWait
	if isStuck && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return &SurvivorError{Pid: last.process.Pid(), Refusal: last.refusal}
	}
	return context.Cause(ctx)
}
