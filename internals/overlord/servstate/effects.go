package servstate

import (
	"context"
	"time"

	"github.com/pebble/pebble/client"
)

func (e prepare) apply(o *owner) {
	m, s := o.manager, o.service
	config := m.plan.Load().Configs[s.name]
	ev := prepared{attempt: s.attempt, from: config}
	guarded := e.guarded && config != nil && config.Preflight != nil
	if config == nil || !config.HasFiles() && !guarded {
		if config != nil {
			ev.config, ev.err = m.effective(config)
		}
		o.followUp = ev
		return
	}
	ctx := o.pending()
	go func() {
		ev.config, ev.err = m.effective(config)
		if ev.err == nil && guarded && ev.config.Hash != s.active.Hash && (s.verdict.err != nil || !s.verdict.isOn(ev.config)) {
			ev.verdict = &verdict{ev.config, m.preflight(ctx, ev.config)}
			if ev.verdict.err != nil {
				ev.config = s.active
			}
		}
		o.send(ev)
	}()
}

func (e spawn) apply(o *owner) {
	if err := o.spawn(e.config); err != nil {
		o.followUp = spawnFailed{err}
		return
	}
	o.followUp = spawned{e.config, o.process.Pid()}
	o.watchReadiness(e.config.Ready, o.service.gen+1)
}

func (e watchReady) apply(o *owner) { o.watchReadiness(e.ready, o.service.gen) }

// A signal can only fail for a process that has ended, which we will hear of,
// or that we may not signal, which the timer will show.
func (e signalLeader) apply(o *owner) { _ = o.process.Signal(e.signal) }
func (e signalGroup) apply(o *owner)  { _ = o.process.SignalGroup(e.signal) }

func (e setTimer) apply(o *owner) { o.timer.Reset(e.after) }

func (cancelPending) apply(o *owner) {
	o.timer.Stop()
	o.cancel()
}

// pending returns the context for slow work, which the next cancelPending ends.
func (o *owner) pending() (ctx context.Context) {
	o.cancel()
	ctx, o.cancel = context.WithCancel(context.Background())
	return ctx
}

func (e shutDown) apply(o *owner) {
	o.manager.closing.Store(true)
	o.manager.opts.End(e.ending)
}

func (e answer) apply(o *owner) {
	o.asker.tell(e.note)
	if o.asker != nil {
		o.asker.done <- e.err
	}
}

func (e tellAsker) apply(o *owner)    { o.asker.tell(e.note) }
func (waitForStart) apply(o *owner)   { o.starters = append(o.starters, o.asker) }
func (waitForStop) apply(o *owner)    { o.stoppers = append(o.stoppers, o.asker) }
func (e tellStarters) apply(o *owner) { tellAll(o.starters, e.note) }
func (e tellStoppers) apply(o *owner) { tellAll(o.stoppers, e.note) }
func (e settleStop) apply(o *owner)   { settle(&o.stoppers, e.err) }

// Those who were told that the start is late wait on through automatic restarts.
func (e settleStart) apply(o *owner) {
	settle(&o.starters, e.err)
	if e.err == nil {
		settle(&o.patient, nil)
	}
}

func (abandonStart) apply(o *owner) {
	settle(&o.starters, errNeverReady)
	settle(&o.patient, errNeverReady)
}

func (e startIsLate) apply(o *owner) {
	for _, w := range o.starters {
		w.late(e.err)
	}
	o.patient, o.starters = append(o.patient, o.starters...), nil
}

func (w *waiter) tell(note string) {
	if w != nil && w.task != nil && note != "" {
		w.task.Logf("%s", note)
	}
}

func tellAll(waiters []*waiter, note string) {
	for _, w := range waiters {
		w.tell(note)
	}
}

func settle(waiters *[]*waiter, err error) {
	for _, w := range *waiters {
		w.done <- err
	}
	*waiters = nil
}

func (e logLine) apply(o *owner) { o.manager.opts.Log.Printf("%s", e.text) }
func (e warn) apply(o *owner)    { o.manager.opts.State.Warn(e.text) }

func (e remember) apply(o *owner) {
	o.manager.opts.State.Remember(client.HistoryEntry{
		Time:    time.Now(),
		Service: o.service.name,
		Event:   e.event,
		Reason:  e.reason,
		Output:  e.output.last(quotedLines),
	})
}
