package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	. "gopkg.in/check.v1"
	"pgregory.net/rapid"

	"github.com/pebble/pebble/internals/testutil"
)

type scheduleSuite struct{}

var _ = Suite(&scheduleSuite{})

func (*scheduleSuite) TestWeekdays(c *C) {
	saturday := time.Date(2026, 1, 3, 12, 0, 0, 0, time.UTC)
	for field, want := range map[string]string{
		"7": "0", "07": "0", "6,7": "06", "2-7": "023456", "1-7": "0123456", "0-7": "0123456", "7-7": "0", "7/2": "0",
		"3-7/4": "03", "2-7/2": "246", "1-7/9": "1", "fri-sun": "056", "FRI-Sun": "056", "5-0": "056", "sat-7": "06",
		"mon-sun/2": "0135", "1,sat-sun,3": "0136", "sun-7": "0123456",
		"sun-sun": "0", "0-0": "0", "1/2": "135", "*/2": "0246", "mon-fri": "12345",
	} {
		schedule, err := parseCron("CRON_TZ=UTC 0 0 * * " + field)
		c.Assert(err, IsNil, Commentf("%s", field))
		got := ""
		for run := schedule.Next(saturday); run.Before(saturday.AddDate(0, 0, 7)); run = schedule.Next(run) {
			got += strconv.Itoa(int(run.Weekday()))
		}
		c.Check(got, Equals, want, Commentf("%s", field))
	}
	for field, want := range map[string]string{
		"8": "from 0 to 7, not 8", "5-8": "from 0 to 7, not 8", "1-7/0": `a step .* not "0"`, "1-7/2/2": "a step .*",
		"fri-tue": "beyond end of range.*", "x-7": "failed to parse.*",
	} {
		_, err := parseCron("0 0 * * " + field)
		c.Check(err, ErrorMatches, "must be five fields.*"+want, Commentf("%s", field))
	}
}

// awkwardDays are days on which a zone's clocks change. The days in 2040 end a leap year that is past Go's
// table of changes for the zone.
var awkwardDays = []string{
	"America/Santiago 2026-09-06", "America/Santiago 2026-04-05", "America/Havana 2026-03-08",
	"America/Havana 2026-11-01", "Asia/Beirut 2026-03-29", "Asia/Beirut 2026-10-25", "Africa/Cairo 2026-04-24",
	"Africa/Cairo 2026-10-30", "America/Sao_Paulo 2018-11-04", "America/Sao_Paulo 2018-02-18",
	"America/Asuncion 2023-10-01", "Australia/Lord_Howe 2026-10-04", "Australia/Lord_Howe 2026-04-05",
	"Pacific/Apia 2011-12-30", "Asia/Kathmandu 1986-01-01", "Europe/Paris 2026-03-29", "Europe/Paris 2026-10-25",
	"Europe/Paris 2040-12-31", "America/Santiago 2040-12-31",
}

// cronValues has the values of each field of a line, with nil for "*".
type cronValues [cronFields][]int

func (v cronValues) String() string {
	var fields []string
	for _, values := range v {
		field := "*"
		if values != nil {
			field = strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
		}
		fields = append(fields, field)
	}
	return strings.Join(fields, " ")
}

// matches reports whether the line matches a time on the wall clock. As in cron, either day field suffices if
// both are restricted.
func (v cronValues) matches(wall time.Time) bool {
	has := func(field, value int) bool { return v[field] == nil || slices.Contains(v[field], value) }
	day, weekday := has(dayField, wall.Day()), has(weekdayField, int(wall.Weekday()))
	onDay := day && weekday
	if v[dayField] != nil && v[weekdayField] != nil {
		onDay = day || weekday
	}
	return onDay && has(0, wall.Minute()) && has(1, wall.Hour()) && has(3, int(wall.Month()))
}

// runsBetween watches the zone's clock minute by minute. An hourly line runs whenever the clock
// matches it. Any other line runs when the clock first reaches or passes a time that matches.
func (v cronValues) runsBetween(from, to time.Time, zone *time.Location) (runs []time.Time) {
	read := func(t time.Time) time.Time {
		t = t.In(zone)
		return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), t.Minute(), 0, 0, time.UTC)
	}
	reached := read(from)
	for now := from.Add(time.Minute); now.Before(to); now = now.Add(time.Minute) {
		wall := read(now)
		due := false
		for reached.Before(wall) {
			reached = reached.Add(time.Minute)
			due = due || v.matches(reached)
		}
		if v[1] == nil {
			due = v.matches(wall)
		}
		if due {
			runs = append(runs, now)
		}
	}
	return runs
}

func TestNextAgreesWithWatchingTheClock(t *testing.T) {
	testutil.Property(t, func(t *rapid.T) {
		name, date, _ := strings.Cut(rapid.SampledFrom(awkwardDays).Draw(t, "day"), " ")
		zone, zoneErr := time.LoadLocation(name)
		day, err := time.Parse(time.DateOnly, date)
		if zoneErr != nil || err != nil {
			t.Fatal(zoneErr, err)
		}
		near := day.AddDate(0, 0, rapid.IntRange(-1, 2).Draw(t, "days away"))
		var line cronValues
		for i, choices := range [cronFields][][]int{
			{{0}, {30}, {10, 45}, {0, 15, 59}},
			{nil, nil, nil, nil, {0}, {2}, {0, 1, 23}},
			{nil, nil, {near.Day()}, {1, near.Day()}},
			{nil, {int(near.Month())}},
			{nil, nil, {int(near.Weekday())}, {int(day.Weekday())}},
		} {
			line[i] = rapid.SampledFrom(choices).Draw(t, "field")
		}
		schedule, err := parseCron(fmt.Sprintf("CRON_TZ=%s %s", name, line))
		if err != nil {
			t.Fatal(err)
		}
		from, to := day.AddDate(0, 0, -3), day.AddDate(0, 0, 4)
		runs := line.runsBetween(from, to, zone)
		moments := slices.Clone(runs)
		for moment := from; moment.Before(to); moment = moment.Add(97*time.Minute + 1500*time.Millisecond) {
			moments = append(moments, moment)
		}
		for _, after := range moments {
			got := schedule.Next(after)
			i := slices.IndexFunc(runs, after.Before)
			if i >= 0 && !got.Equal(runs[i]) {
				t.Fatalf("%s after %s: got %s, want %s", schedule, after.In(zone), got, runs[i].In(zone))
			}
			if i < 0 && got.Before(to) {
				t.Fatalf("%s after %s: got %s, want none before %s", schedule, after.In(zone), got, to.In(zone))
			}
		}
	})
}
