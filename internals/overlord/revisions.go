package overlord

import (
	"fmt"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/supervise"
)

// This file keeps the last good revision and the rejection of each service that asks for rollback, so that a bad
// change which was saved with the layers does not take the service down at the next start of the daemon.

// A revision can be large, so what changes more often is in tables of its own.
const (
	revisionTable  store.Table = "revision"
	rejectionTable store.Table = "rejection"
	errorsTable    store.Table = "errors"
)

// savedRevision is a service's last good revision. No variable is expanded in it.
type savedRevision struct {
	YAML    string                       `json:"yaml"`
	Sources map[string][]plan.CopiedFile `json:"sources,omitempty"`
}

type savedRejection struct {
	Fingerprint string `json:"fingerprint"`
	Reason      string `json:"reason"`
	Aborted     bool   `json:"aborted,omitempty"`

	Check               string `json:"check,omitempty"`
	OutdatedRequirement string `json:"outdated-requirement,omitempty"`
}

// savedErrors is how many of the last good revision's replies were errors.
type savedErrors struct {
	Share   float64 `json:"share"`
	Replies float64 `json:"replies"`
}

// savedRevisions does nothing if its store is nil.
type savedRevisions struct {
	store *store.Store
	warn  func(message string)
}

func (s savedRevisions) save(e supervise.SaveRevisions) {
	if s.store == nil {
		return
	}
	rejection := store.Record{Table: rejectionTable, Key: e.Service}
	if e.Rejection != (supervise.SavedRejection{}) {
		rejection.Value = savedRejection(e.Rejection)
	}
	errorShare := store.Record{Table: errorsTable, Key: e.Service}
	if e.Errors != (supervise.ErrorShare{}) {
		errorShare.Value = savedErrors(e.Errors)
	}
	if !e.LastGoodChanged {
		s.store.Put(rejection, errorShare)
		return
	}
	revision := store.Record{Table: revisionTable, Key: e.Service}
	if e.LastGood != nil {
		text, err := e.LastGood.Unresolved()
		if err != nil {
			s.warn(fmt.Sprintf("cannot save the last good config of service %q: %v", e.Service, err))
			return
		}
		revision.Value = savedRevision{string(text), e.LastGood.Sources()}
	}
	s.store.Put(revision, rejection, errorShare)
}

// load returns what was saved of the plan's services. If forgetOthers is true, it deletes what was saved of any
// other service.
func (s savedRevisions) load(p *plan.Plan, forgetOthers bool) (restored []supervise.Restored) {
	if s.store == nil {
		return nil
	}
	rejections := store.Load[savedRejection](s.store, rejectionTable)
	errorShares := store.Load[savedErrors](s.store, errorsTable)
	for service, saved := range store.Load[savedRevision](s.store, revisionTable) {
		if p.Configs[service] == nil {
			if forgetOthers {
				s.save(supervise.SaveRevisions{Service: service, LastGoodChanged: true})
			}
			continue
		}
		config, err := p.Restore(service, []byte(saved.YAML))
		if err != nil {
			s.warn(fmt.Sprintf("service %q has nothing to roll back to, as its last good config no longer fits: %v",
				service, err))
			continue
		}
		restored = append(restored, supervise.Restored{
			LastGood:  config.WithSources(saved.Sources),
			Rejection: supervise.SavedRejection(rejections[service]),
			Errors:    supervise.ErrorShare(errorShares[service]),
		})
	}
	return restored
}
