package supervise

import "github.com/pebble/pebble/internals/plan"

// Under the default "stop-mode", a descendant that calls setsid escapes from its service's process group, and outlives
// it. That is upstream's behaviour, and some layers rely on it, so the daemon only warns.

// killEscaped is called when a process's group is empty. It is the one exception to that rule. If a new revision has
// turned itself into a daemon and has failed its trial, that daemon would keep the ports and serve the bad config.
func (c *Core) killEscaped(p *proc) {
	if p.failedTrial && p.revision.StopMode == plan.StopGroup {
		c.emit(KillEscaped{Service: p.service.name, Mark: p.mark})
	}
}

func (in Escaped) apply(c *Core) {
	if s := c.services[in.Service]; s != nil && !c.closing {
		c.sayEscaped(s, in)
	}
}

func (in EscapedKilled) apply(c *Core) {
	if s := c.services[in.Service]; s != nil {
		c.sayEscapedKilled(s, in.Count)
	}
}
