package process

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// survivors are the commands that were cut short, and have not died yet. A command
// outlives SIGKILL if the kernel refuses the signal, or if it is blocked on a hung
// file system. No second copy is run meanwhile: otherwise a check would add a
// process at each probe, until the container had none left.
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

// SurvivorError says that a command was not run, as its last run has outlived its timeout.
type SurvivorError struct {
	Pid int
	// Refusal is nil if the kernel accepted the signal that should have ended it.
	Refusal error
}

func (e *SurvivorError) Error() string {
	if e.Refusal != nil {
		return "its last run has not ended: " + e.Refusal.Error()
	}
	return fmt.Sprintf("its last run has not ended: process %d outlives SIGKILL, as on a hung file system", e.Pid)
}

// commandKey tells one repeated command from another.
func commandKey(spec Spec) string {
	return fmt.Sprintf("%q %q %q %q %v", spec.Service, spec.Dir, spec.Argv, spec.Env, spec.Account)
}

// kill ends a command's group, and remembers the command until it has died. It returns a refusal, or nil.
func (s *survivors) kill(spec Spec, p *Process) error {
	key, last := commandKey(spec), &survivor{process: p, killedAt: time.Now()}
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

// await returns nil once the last run of a command has died, or an error if ctx ends first.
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
