package plan

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Schedule is when a job runs: its "every" or its "cron".
type Schedule struct {
	// Every is 0 for a cron line.
	Every time.Duration
	// Cron is the line as it was written.
	Cron string

	times cron.SpecSchedule
}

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
		return s.times.Next(after.In(s.times.Location))
	}
	// Search on a clock that reads like the local one, but never changes.
	zone, steady := s.times.Location, s.times
	steady.Location = time.UTC
	for wall := steady.Next(after.UTC().Add(offsetAt(after, zone))); !wall.IsZero(); wall = steady.Next(wall) {
		if next := firstReading(wall, zone); next.After(after) {
			return next
		}
	}
	return time.Time{}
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

// parseCron's errors complete a sentence about the key.
func parseCron(line string) (*Schedule, error) {
	fields, zone := strings.Fields(line), time.Local
	if len(fields) > 1 && strings.HasPrefix(fields[0], "CRON_TZ=") {
		name := strings.TrimPrefix(fields[0], "CRON_TZ=")
		var err error
		if zone, err = time.LoadLocation(name); err != nil {
			return nil, fmt.Errorf("has the time zone %q, which is not in this machine's zone files (is tzdata installed?)", abridge(name))
		}
		fields = fields[1:]
	}
	const form = `must be five fields such as "0 3 * * *", or a word such as @daily, after an optional CRON_TZ=ZONE`
	if len(fields) == 0 || strings.Contains(fields[0], "=") || fields[0] == "@every" {
		return nil, errors.New(form)
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	times, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("%s: %s", form, abridge(fmt.Sprint(err)))
	}
	if times.Minute == 0 || times.Hour == 0 || times.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("names a time that never comes")
	}
	times.Location = zone
	return &Schedule{Cron: line, times: *times}, nil
}
