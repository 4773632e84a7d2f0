package supervise

import (
	"fmt"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
)

// This file words the events of an update: preflights, reloads, rollbacks and automatic replans.

func (c *Core) sayPreflightFailed(s *service, err error, isRetry bool) {
	switch {
	case s.serving() != nil:
		c.log(s, "keeps its old process: %v", err)
	case isRetry:
		c.log(s, "keeps its old config: %v", err)
	default:
		c.warn(s, "keeps its old config: %v", err)
	}
}

func (c *Core) sayExcused(s *service, err error) {
	c.log(s, "has failed with its new config: %v", err)
}

func (c *Core) sayTakesTurns(s *service) {
	const text = "fails with its last good config too, so the config that was rolled back is tried again."
	if s.turns == 0 {
		c.warn(s, text)
	} else {
		c.log(s, text)
	}
}

func (c *Core) sayFilesNotRestored(s *service, err error) {
	c.warn(s, "cannot have its files put back: %v", err)
}

func (c *Core) sayReloadedBack(p *proc) {
	c.log(p.service, "has reloaded its old files.")
	c.remember(p.service, client.EventReload, "with its old files", Output{})
}

func (c *Core) sayReloaded(p *proc, wanted *plan.Revision) {
	s, why := p.service, cause{kind: configChanged, changed: p.changesTo(wanted)}
	if len(why.changed) == 0 {
		why = s.update.cause
	}
	how := "its reload-command"
	if wanted.ReloadCommand == nil {
		how = process.SignalName(wanted.ReloadSignal)
	}
	c.logToTasks(s, client.KindReload, c.log(s, "reloading with %s: %s", how, why))
	c.remember(s, client.EventReload, why.String(), Output{})
}

func (c *Core) sayReloadFailed(s *service, err error) {
	c.log(s, "was not reloaded: %v", err)
	c.remember(s, client.EventReload, "not reloaded, as its "+err.Error(), Output{})
}

func (c *Core) sayRolledBack(s *service, r *rejection) {
	if s.turns == 0 {
		c.warn(s, "%s", s.rejectionText(r))
	} else {
		c.log(s, "%s", s.rejectionText(r))
	}
	// If no process serves on, the history's entry for the start of the old revision tells of the rollback.
	if s.serving() != nil {
		event := client.EventStop
		if r.process == nil {
			event = client.EventReload
		}
		c.rememberAccount(s, event, account{reason: s.rejectionText(r), summary: s.rejectionText(r.concise())})
	}
}

func (c *Core) sayCannotReplan(s *service) {
	c.emit(Warn{s.sentence("cannot be replanned: %v", s.unreadable)})
}

func (c *Core) sayNoWayBack(s *service, err error) {
	c.warn(s, "cannot be rolled back, as its last good config cannot be read: %v", err)
}

func (c *Core) sayReplanLoop(s *service) { c.warn(s, "%s", s.replanLoop()) }

func (s *service) replanLoop() string {
	return fmt.Sprintf("goes stale just after each start or reload (%s), so auto-replan backs off; "+
		"it probably writes that itself", s.auto.loop)
}
