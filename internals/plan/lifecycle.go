package plan

import (
	"cmp"
	"time"
)

const defaultRestartWindow = 10 * time.Minute

// RestartLimit bounds automatic restarts. As a Config has it, a Count of 0 is no limit.
type RestartLimit struct {
	Count  int
	Within time.Duration
	// Then is Fail, Shutdown or Exit.
	Then Action
}

func (r *reporter) validateLifeCycle(at place, s *Service) {
	r.positive(at.child("every"), s.Every)
	if s.Cron != "" {
		if _, err := parseCron(s.Cron); err != nil {
			r.fault(at.child("cron"), "%v", err)
		}
	}
	r.positive(at.child("job-timeout"), s.JobTimeout)
	if limit := s.RestartLimit; limit != nil {
		if limit.Count != nil && *limit.Count < 1 {
			r.fault(at.child("restart-limit.count"), `must be at least 1 (for no restart at all, use "on-failure")`)
		}
		r.positive(at.child("restart-limit.within"), limit.Within)
		oneOf(r, at.child("restart-limit.then"), limit.Then, Fail, Shutdown, Exit)
	}
	r.validateWords(at.child("stop-command"), s.StopCommand)
	oneOf(r, at.child("stop-mode"), s.StopMode, StopGroup, StopTree, StopLeader)
	oneOf(r, at.child("health"), s.Health, LevelReady)
}

// resolveEnding settles how the service is stopped, and when it is given up on.
func (r *resolver) resolveEnding(at place, s *Service, c *Config) {
	c.StopCommand = r.resolveCommand(at.child("stop-command"), s.StopCommand)
	c.StopMode = cmp.Or(s.StopMode, StopGroup)
	c.HealthReady = s.Health == LevelReady && (c.Enabled || s.EnabledIf == "") // one that is switched off would never be ready
	if limit := s.RestartLimit; limit != nil {
		if limit.Count == nil {
			r.fault(at.child("restart-limit"), `needs a "count"`)
		}
		c.RestartLimit = RestartLimit{orDefault(limit.Count, 0), orDefault(limit.Within, defaultRestartWindow), cmp.Or(limit.Then, Fail)}
	}
}

func (s *Service) scheduled() bool { return s != nil && (s.Every != nil || s.Cron != "") }

// resolveTimes settles when a job runs, and for how long.
func (r *resolver) resolveTimes(at place, s *Service, c *Config) {
	for key, set := range map[string]bool{"every": s.Every != nil, "cron": s.Cron != "", "job-timeout": s.JobTimeout != nil} {
		if set && !c.Job {
			r.fault(at.child(key), `needs "type: oneshot"`)
		}
	}
	c.JobTimeout = orDefault(s.JobTimeout, 0)
	switch {
	case s.Every != nil && s.Cron != "":
		r.fault(at.child("cron"), `cannot stand beside "every" (changing one for the other takes "override: replace")`)
	case s.Every != nil:
		c.Schedule = &Schedule{Every: *s.Every}
	case s.Cron != "":
		var err error
		if c.Schedule, err = parseCron(s.Cron); err != nil { // its zone's file may have gone
			r.fault(at.child("cron"), "%v", err)
		}
	}
}
