package servstate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/plan"
)

const (
	// preflightTimeout leaves ops, which gives up at 30 s, time to hear why.
	preflightTimeout = 20 * time.Second
	preflightOutput  = 2048
)

// read returns the effective configs of running services. One whose files
// cannot be read is left out, and fails the change.
func (r *request) read(configs map[string]*plan.Config) map[string]*plan.Effective {
	read := make(map[string]*plan.Effective, len(configs))
	for name, config := range configs {
		if want, err := r.manager.effective(config); err != nil {
			r.unreadable(name, err)
		} else {
			read[name] = want
		}
	}
	return read
}

func (r *request) unreadable(name string, err error) {
	r.change.AddTask(kindPreflight, fmt.Sprintf("Read the files of service %q", name)).Finish(err)
}

const kindPreflight client.ChangeKind = "preflight"

// vet runs the preflights of configs side by side, each as a task, and returns
// those that pass or have none.
func (r *request) vet(configs map[string]*plan.Effective) map[string]*plan.Effective {
	m, names := r.manager, slices.Sorted(maps.Keys(configs))
	errs := make([]error, len(names))
	var preflights sync.WaitGroup
	for i, name := range names {
		config := configs[name]
		if config.Preflight == nil {
			continue
		}
		task := r.change.AddTask(kindPreflight, fmt.Sprintf("Preflight service %q", name))
		preflights.Go(func() {
			task.Start()
			errs[i] = m.preflight(r.ctx, config)
			if errs[i] != nil {
				m.opts.Log.Printf("Service %q keeps its old process: %v", name, errs[i])
			}
			if o := m.owner(name); o != nil && r.ctx.Err() == nil {
				<-o.ask(vetted{verdict{config, errs[i]}}, nil, nil)
			}
			task.Finish(errs[i])
		})
	}
	preflights.Wait()
	passed := make(map[string]*plan.Effective, len(names))
	for i, name := range names {
		if errs[i] == nil {
			passed[name] = configs[name]
		}
	}
	return passed
}

// preflight runs a service's preflight command under a new config.
func (m *Manager) preflight(ctx context.Context, config *plan.Effective) error {
	ctx, cancel := context.WithTimeoutCause(ctx, preflightTimeout, fmt.Errorf("timed out after %s", preflightTimeout))
	defer cancel()
	spec, err := processSpec(config, config.Preflight, nil)
	if err != nil {
		return fmt.Errorf("preflight fails: %w", err)
	}
	exit, output, err := m.opts.Reaper.Run(ctx, spec, preflightOutput)
	said := tail{lines: strings.Split(strings.TrimSpace(output), "\n")}.quoted()
	switch {
	case err != nil:
		return fmt.Errorf("preflight fails: %w%s", err, said)
	case exit.Code != 0:
		return fmt.Errorf("preflight fails (%s)%s", exit, said)
	}
	return nil
}
