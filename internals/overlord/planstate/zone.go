package planstate

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// WarnOfZone returns a function to call with each new plan. If the time zone that TZ names cannot be loaded,
// the function calls warn once, at the first plan with a cron job that uses the daemon's zone.
func WarnOfZone(warn func(message string)) func(*plan.Plan) {
	previous := new(plan.Plan)
	warned := false
	return func(p *plan.Plan) {
		if warned {
			return
		}
		for _, name := range p.ChangedSince(previous) {
			if config := p.Configs[name]; config != nil && config.Schedule.UsesLocalZone() {
				if err := checkLocalZone(); err != nil {
					warn(err.Error())
					warned = true
				}
				break
			}
		}
		previous = p
	}
}

// checkLocalZone returns an error if TZ names a zone that could not be loaded. Go
// reports no such failure, but names the local zone "UTC" after one.
func checkLocalZone() error {
	name := strings.TrimPrefix(os.Getenv("TZ"), ":")
	if name == "" || name == "UTC" || time.Local.String() != "UTC" {
		return nil
	}
	return fmt.Errorf("cannot load the time zone %q that TZ names, so cron jobs run by UTC; "+
		"use a name such as Europe/Paris", phrase.Abridge(name, 100))
}
