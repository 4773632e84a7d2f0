package supervise

import (
	"fmt"
	"time"

	"github.com/canonical/x-go/strutil/shlex"

	"github.com/pebble/pebble/client"
)

// This file words what happens to a process that leaks, hangs or grows old.

func describeMemory(used, limit int64) string {
	const mebibyte = 1 << 20
	// The use is rounded up and the limit down, so that the two never read the same.
	return fmt.Sprintf("it used %dMiB of its %dMiB (memory-limit)", (used+mebibyte-1)/mebibyte, limit/mebibyte)
}

func describeAge(age, lifetime time.Duration) string {
	return fmt.Sprintf("it ran for %s of its %s (max-lifetime)", brief(age), lifetime)
}

func describeSilence(watchdog time.Duration) string {
	return fmt.Sprintf("it sent no WATCHDOG=1 for %s (watchdog)", watchdog)
}

func (c *Core) sayNotRenewed(s *service, err error) {
	p := s.serving()
	if p == nil {
		return
	}
	isRepeat := p.renewal.err != nil
	p.renewal.err = err
	if isRepeat {
		c.log(s, "keeps its process for now: %v", err)
	} else {
		c.warn(s, "keeps its process for now: %v", err)
	}
}

// wearTroubles tells of a service that keeps leaking, and of a process that could not be renewed.
func (s *service) wearTroubles(now time.Time) (troubles []trouble) {
	if s.isLeaking(now) && s.goal.up {
		span := brief(now.Sub(s.overMemoryAt[0]))
		message := fmt.Sprintf("has passed its memory-limit %d times in %s", leakCount, span)
		hint := "see: pebble history " + shlex.Quote(s.name)
		troubles = append(troubles, newTrouble(client.StateDegraded, message, hint))
	}
	p := s.serving()
	switch {
	case p == nil || p.whyRenewed().kind == noCause || !s.goal.up:
	case p.renewal.err != nil:
		message := fmt.Sprintf("cannot be replaced (%s): %v", p.whyRenewed(), p.renewal.err)
		troubles = append(troubles, newTrouble(client.StateDegraded, message, "").then("it keeps trying"))
	case p.renewal.cause.kind == overMemory && now.Sub(p.renewal.since) >= leakPatience:
		message := fmt.Sprintf("is still waiting to be replaced (%s)", p.renewal.cause)
		troubles = append(troubles, newTrouble(client.StateDegraded, message, ""))
	}
	return troubles
}
