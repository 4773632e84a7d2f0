package state

import (
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

const (
	warningRepeat    = 24 * time.Hour
	maxWarningLength = 2048
)

type subject struct {
	kind client.ReasonKind
	name string
}

// Warn raises a warning about something that has happened and is over.
func (s *State) Warn(message string) { s.Raise(warning(message)) }

func warning(message string) Occurrence {
	return Occurrence{Type: client.NoticeWarning, Key: phrase.Abridge(message, maxWarningLength), RepeatAfter: warningRepeat}
}

// Report records a failure that no request is waiting for. It raises a warning,
// and is a reason in Problems until the same subject is reported with a nil
// error. Report returns whether this changed anything.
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

// Problems lists the reported failures that last, in no order.
func (s *State) Problems() []client.StatusReason {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reasons []client.StatusReason
	for about, message := range s.problems {
		reasons = append(reasons, client.StatusReason{Kind: about.kind, Name: about.name, Status: client.StateDegraded, Message: message})
	}
	return reasons
}
