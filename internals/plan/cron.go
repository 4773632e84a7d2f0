package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// This file parses cron lines with robfig/cron, and makes up for the ways in which that library differs from
// crontab(5).

var errCronForm = errors.New(
	`must be five fields such as "0 3 * * *", or a word such as @daily, after an optional CRON_TZ=ZONE`)

// The indexes of the day-of-month and weekday fields in a cron line, and the number of fields in a line.
const (
	dayField     = 2
	weekdayField = 4
	cronFields   = 5
)

// lastSunday is the number that crontab(5) gives Sunday at the end of the week.
const lastSunday = 7

// parseCron parses the value of "cron". Its error is the end of a sentence that begins with the key's name.
func parseCron(line string) (*Schedule, error) {
	fields := strings.Fields(line)
	zone := time.Local
	if len(fields) > 1 && strings.HasPrefix(fields[0], "CRON_TZ=") {
		name := strings.TrimPrefix(fields[0], "CRON_TZ=")
		var err error
		zone, err = time.LoadLocation(name)
		if err != nil {
			return nil, fmt.Errorf("has the time zone %q, which is not a known name such as Europe/Paris",
				abridge(name))
		}
		fields = fields[1:]
	}
	if len(fields) == 0 || strings.Contains(fields[0], "=") || fields[0] == "@every" {
		return nil, errCronForm
	}
	stepsThroughDays := false
	if len(fields) == cronFields {
		stepsThroughDays = strings.HasPrefix(fields[dayField], "*/") || strings.HasPrefix(fields[weekdayField], "*/")
		var err error
		fields[weekdayField], err = withSundayFirst(fields[weekdayField])
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errCronForm, err)
		}
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	times, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("%w: %s", errCronForm, abridge(fmt.Sprint(err)))
	}
	// Schedule searches in UTC, with times that read like the zone's wall clock, so that the library never sees
	// a change of offset.
	times.Location = time.UTC
	if times.Minute == 0 || times.Hour == 0 || times.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("names a time that never comes")
	}
	// The library sets this bit in a field that is a plain "*".
	const unrestricted = 1 << 63
	eitherDaySuffices := (times.Dom|times.Dow)&unrestricted == 0
	// If both day fields are restricted, and one of them by "*/n", the library needs either to match, whereas
	// Vixie cron needs both. ambiguousDays leads to a warning about that.
	return &Schedule{Cron: line, times: *times, zone: zone, ambiguousDays: stepsThroughDays && eitherDaySuffices}, nil
}

// withSundayFirst rewrites a weekday field for the library, whose week runs from 0 to 6. Each item
// that ends on Sunday, such as 7, 3-7/4 or fri-sun, becomes a list of its days. Other items are left
// for the library to validate.
func withSundayFirst(field string) (string, error) {
	items := strings.Split(field, ",")
	for i, item := range items {
		span, stepText, hasStep := strings.Cut(item, "/")
		firstText, lastText := cutRange(span, "-")
		first, last := weekdayNumber(firstText), weekdayNumber(lastText)
		if max(first, last) > lastSunday {
			return "", fmt.Errorf("a weekday is from 0 to 7, not %d", max(first, last))
		}
		if first > 0 && last == 0 {
			last = lastSunday
		}
		if first < 0 || last != lastSunday {
			continue
		}
		step := 1
		if hasStep {
			var err error
			step, err = strconv.Atoi(stepText)
			if err != nil || step < 1 {
				return "", fmt.Errorf("a step is a number from 1 up, not %q", abridge(stepText))
			}
		}
		var days []string
		for day := first; day <= last; day++ {
			if (day-first)%step == 0 {
				days = append(days, strconv.Itoa(day%lastSunday))
			}
		}
		items[i] = strings.Join(days, ",")
	}
	return strings.Join(items, ","), nil
}

// weekdayNumber reads a weekday's number, or its name such as "mon". It returns a negative number for
// anything else.
func weekdayNumber(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, strings.ToLower(text))
}
