package servstate

import (
	"context"
	"fmt"
	"math"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/state"
)

// shutdownTicket outranks every request.
const shutdownTicket ticket = math.MaxUint64

// Refuse bars all further starts, and cuts short the requests under way.
func (m *Manager) Refuse() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closing.Store(true)
	m.cancelRequests(errShuttingDown)
}

// Shutdown follows Refuse. It stops every service in reverse order, and returns
// when the manager has nothing left running.
func (m *Manager) Shutdown(reason string) {
	m.mu.Lock()
	why := cause{text: fmt.Sprintf("the daemon is shutting down (%s)", reason)}
	var jobs []*job
	var names []string
	for name, o := range m.owners {
		if s := o.snapshot.Load(); !s.idle() {
			jobs = append(jobs, &job{config: s.config, event: stopAsked{shutdownTicket, why}})
			names = append(names, name)
		}
	}
	m.mu.Unlock()
	m.auto.stop()

	if len(jobs) > 0 {
		p := m.plan.Load()
		for _, j := range jobs {
			if current := p.Configs[j.config.Name]; current != nil {
				j.config = current
			}
		}
		spec := state.ChangeSpec{Kind: client.KindStop, Summary: "Stop all running services", Services: names}
		r := m.newRequest(context.Background(), shutdownTicket, spec)
		r.addStops(jobs)
		r.run()
	}
	m.requests.wait()

	m.mu.Lock()
	for _, o := range m.owners {
		o.users++ // so that it is not retired twice
		close(o.retired)
	}
	m.mu.Unlock()
	m.tomb.Kill(nil)
	_ = m.tomb.Wait() // no owner fails
}
