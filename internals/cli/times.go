package cli

// This file formats times for people.

import (
	"fmt"
	"time"
)

// logTimeLayout is the layout of the time on a log line, to the millisecond.
const logTimeLayout = "2006-01-02T15:04:05.000Z07:00"

// clock returns the present time, which other times are shown relative to. Tests replace it.
var clock = time.Now

// when formats a time for a table, such as "today at 14:31 UTC". It returns "" for the zero time.
func (a *app) when(t time.Time) string { return a.relativeTime(t, "15:04 MST") }

// whenPrecisely formats a time as the method when does, but with seconds.
func (a *app) whenPrecisely(t time.Time) string { return a.relativeTime(t, preciseLayout) }

const preciseLayout = "15:04:05 MST"

// timeOfDayIfToday is whenPrecisely for the middle of a sentence, where today needs no mention.
func (a *app) timeOfDayIfToday(t time.Time) string {
	now := clock()
	local := t.In(now.Location())
	if !a.absTime && dayNumber(local) == dayNumber(now) {
		return local.Format(preciseLayout)
	}
	return a.whenPrecisely(t)
}

func (a *app) relativeTime(t time.Time, layout string) string {
	switch {
	case t.IsZero():
		return ""
	case a.absTime:
		return t.Format(time.RFC3339)
	}
	now := clock()
	t = t.In(now.Location())
	hour := t.Format(layout)
	days := dayNumber(t) - dayNumber(now)
	switch {
	case days < -60 || days > 60:
		return t.Format(time.DateOnly)
	case days < -1:
		return fmt.Sprintf("%d days ago, at %s", -days, hour)
	case days == -1:
		return "yesterday at " + hour
	case days == 0:
		return "today at " + hour
	case days == 1:
		return "tomorrow at " + hour
	default:
		return fmt.Sprintf("in %d days, at %s", days, hour)
	}
}

// dayNumber returns the number of t's calendar day. It goes by the date alone, so a day that daylight
// saving time makes longer or shorter still counts as one.
func dayNumber(t time.Time) int64 {
	year, month, day := t.Date()
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / (24 * 60 * 60)
}
