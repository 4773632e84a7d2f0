package plan

import (
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule is when a job runs: its "every" or its "cron".
type Schedule struct {
	// Every is 0 for a cron line.
	Every time.Duration
	// Cron is the line, with its variables filled in.
	Cron string

	// times is searched in UTC, as a clock that reads like the local one but never changes.
	// Given the real zone, the library runs on wrong days, or hangs, where a day has no midnight.
	times cron.SpecSchedule
	zone  *time.Location
	// disputedDays is true for a "*/n" day field beside a restricted one. Here either
	// field suffices, whereas Vixie cron and cronie need both to match.
	disputedDays bool
}

// UsesLocalZone reports whether s, which may be nil, is a cron line that names no zone of its own.
func (s *Schedule) UsesLocalZone() bool { return s != nil && s.zone == time.Local }

// String returns `every 1h0m0s` or `cron "0 3 * * *"`. Schedules that read alike are alike.
func (s *Schedule) String() string {
	if s.Every > 0 {
		return "every " + s.Every.String()
	}
	return fmt.Sprintf("cron %q", s.Cron)
}

// Next returns the first run that is later than after. For "every" that is one
// interval on, so pass the time at which the last run was due.
//
// A local time that daylight saving skips runs once, as the gap ends, and one that
// it repeats runs the first time. A line for every hour just follows the clock.
func (s *Schedule) Next(after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if s.Every > 0 {
		return after.Add(s.Every)
	}
	if s.times.Hour&everyHour == everyHour {
		return s.nextOnTheClock(after)
	}
	for wall := s.times.Next(after.UTC().Add(offsetAt(after, s.zone))); !wall.IsZero(); wall = s.times.Next(wall) {
		if next := firstReading(wall, s.zone); next.After(after) {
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
		next, end := wall.Add(-offset), endOfOffset(from, s.zone)
		if end.IsZero() || next.Before(end) {
			return next.In(s.zone)
		}
		from, after = end, end.Add(-time.Nanosecond)
	}
}

// endOfOffset returns a later time up to which the zone keeps its offset at t, or zero if it always does.
func endOfOffset(t time.Time, zone *time.Location) time.Time {
	_, end := t.In(zone).ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Past a zone's table of changes, Go ends each year's last period after 365 days, even in a leap year.
		return end.Add(24 * time.Hour)
	}
	return end
}

// firstReading returns when the zone's clocks first reach what wall reads in UTC.
func firstReading(wall time.Time, zone *time.Location) time.Time {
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
