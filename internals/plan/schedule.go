package plan

import (
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule is when a job (a service with "type: oneshot") runs: its "every" or its "cron".
type Schedule struct {
	// Every is the interval between runs. It is 0 if the schedule is a cron line.
	Every time.Duration
	// Cron is the line, with its variables filled in.
	Cron string

	// times is the parsed line. It is searched in UTC, with times that read like the zone's wall clock, so
	// that the library never sees a change of offset. The variables named wall in this file hold such times.
	// Given the real zone, the library runs on wrong days, or hangs, where a day has no midnight.
	times cron.SpecSchedule
	zone  *time.Location
	// ambiguousDays is true if both day fields are restricted, and one of them by "*/n". We run the job when
	// either field matches, whereas Vixie cron and cronie need both to match.
	ambiguousDays bool
}

// UsesLocalZone reports whether s, which may be nil, is a cron line that names no zone of its own.
func (s *Schedule) UsesLocalZone() bool { return s != nil && s.zone == time.Local }

// String returns a text such as `every 1h0m0s` or `cron "0 3 * * *"`. Two schedules with the same text are
// equal.
func (s *Schedule) String() string {
	if s.Every > 0 {
		return "every " + s.Every.String()
	}
	return fmt.Sprintf("cron %q", s.Cron)
}

// Next returns the first run that is later than after. For "every" that is one interval later, so pass the
// time at which the last run was due.
//
// If daylight saving skips a local time, the job runs once, as the gap ends. If it repeats a local time, the
// job runs only the first time. A line that matches every hour is the exception: it runs whenever the clock
// matches.
func (s *Schedule) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if s.Every > 0 {
		return after.Add(s.Every)
	}
	if s.times.Hour&everyHour == everyHour {
		return s.nextOnTheClock(after)
	}
	wall := s.times.Next(after.UTC().Add(offsetAt(after, s.zone)))
	for ; !wall.IsZero(); wall = s.times.Next(wall) {
		if next := firstInstantOf(wall, s.zone); next.After(after) {
			return next
		}
	}
	return time.Time{}
}

// nextOnTheClock returns the first moment past after at which the zone's clocks match
// the line. It searches one period of constant offset at a time.
func (s *Schedule) nextOnTheClock(after time.Time) time.Time {
	for from := after; ; {
		offset := offsetAt(from, s.zone)
		wall := s.times.Next(after.UTC().Add(offset))
		if wall.IsZero() {
			return time.Time{}
		}
		next := wall.Add(-offset)
		end := endOfOffset(from, s.zone)
		if end.IsZero() || next.Before(end) {
			return next.In(s.zone)
		}
		from = end
		after = end.Add(-time.Nanosecond)
	}
}

// endOfOffset returns a time after t up to which the zone keeps the UTC offset that it has at t. It returns
// the zero time if the offset never changes again.
func endOfOffset(t time.Time, zone *time.Location) time.Time {
	_, end := t.In(zone).ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Past a zone's table of changes, Go ends each year's last period after 365 days, even in a leap year.
		return end.Add(24 * time.Hour)
	}
	return end
}

// firstInstantOf returns the first instant at which the zone's clocks show the date and time that wall has in
// UTC. If the clocks skip that time, it returns the end of the gap.
func firstInstantOf(wall time.Time, zone *time.Location) time.Time {
	earlier, later := offsetAt(wall.AddDate(0, 0, -1), zone), offsetAt(wall.AddDate(0, 0, 1), zone)
	for _, offset := range []time.Duration{earlier, later} {
		if t := wall.Add(-offset); offsetAt(t, zone) == offset {
			return t.In(zone)
		}
	}
	endOfGap, _ := wall.Add(-earlier).In(zone).ZoneBounds()
	return endOfGap
}

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}
