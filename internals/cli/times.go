package cli

import (
	"fmt"
	"time"
)

// logTimeLayout stamps log lines, to the millisecond.
const logTimeLayout = "2006-01-02T15:04:05.000Z07:00"

// clock is what times are shown relative to.
var clock = time.Now

// timeStyle is how tables show times.
type timeStyle struct {
	absolute, seconds bool
	now               func() time.Time
}

// precisely is the same style, with seconds.
func (s *timeStyle) precisely() *timeStyle { return &timeStyle{s.absolute, true, s.now} }

// format is empty for the zero time.
func (s *timeStyle) format(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case s.absolute:
		return t.Format(time.RFC3339)
	}
	now := s.now()
	t = t.In(now.Location())
	clock := t.Format("15:04 MST")
	if s.seconds {
		clock = t.Format("15:04:05 MST")
	}
	switch days := dayNumber(t) - dayNumber(now); {
	case days < -60 || days > 60:
		return t.Format(time.DateOnly)
	case days < -1:
		return fmt.Sprintf("%d days ago, at %s", -days, clock)
	case days == -1:
		return "yesterday at " + clock
	case days == 0:
		return "today at " + clock
	case days == 1:
		return "tomorrow at " + clock
	default:
		return fmt.Sprintf("in %d days, at %s", days, clock)
	}
}

// dayNumber counts calendar days, which summer time does not stretch.
func dayNumber(t time.Time) int64 {
	year, month, day := t.Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / (24 * 60 * 60)
}
