package state

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// This file raises warnings, and keeps the failures that last and that no request is waiting for.

const (
	// warningRepeat is how long a warning with the same text waits before it repeats, and so is shown again.
	warningRepeat    = 24 * time.Hour
	maxWarningLength = 2048
)

// subject is what a problem is about. Each subject has at most one problem at a time.
type subject struct {
	kind client.ReasonKind
	name string
}

// Warn raises a warning about something that has happened and is over.
func (s *State) Warn(message string) { s.Raise(warning(message)) }

func warning(message string) Occurrence {
	return Occurrence{
		Type:        client.NoticeWarning,
		Key:         phrase.Abridge(message, maxWarningLength),
		RepeatAfter: warningRepeat,
	}
}

// Report records a failure that no request is waiting for, and raises a warning about it. Problems lists the
// failure until the same kind and name are reported with a nil error. Report returns whether the call changed
// anything.
func (s *State) Report(kind client.ReasonKind, name string, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	about := subject{kind, name}
	old, known := s.problems[about]
	if err == nil {
		delete(s.problems, about)
		return known
	}
	if old == err.Error() {
		return false
	}
	s.problems[about] = err.Error()
	s.raise(warning(err.Error()))
	return true
}

// Problems lists the reported failures that have not been cleared, in no order.
func (s *State) Problems() []client.StatusReason {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reasons []client.StatusReason
	for about, message := range s.problems {
		reasons = append(reasons, client.StatusReason{
			Kind: about.kind, Name: about.name, Status: client.StateDegraded, Message: message,
		})
	}
	return reasons
}
