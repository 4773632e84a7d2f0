package overlord

// This file imports the state file of upstream Pebble, for a daemon that starts in a directory where
// upstream has run. Identities, custom notices and the last ids are carried over.

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/overlord/identstate"
	"github.com/pebble/pebble/internals/overlord/state"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/textfile"
)

const (
	upstreamStateFile    = ".pebble.state"
	maxUpstreamStateSize = 256 << 20
)

// importTable has one record, under importKey, from the time an import fails until a later attempt
// succeeds.
const importTable store.Table = "import"

const importKey = "owed"

// upstreamState is the part of upstream's state file that is imported.
type upstreamState struct {
	Data struct {
		Identities json.RawMessage `json:"identities"`
		Pairing    struct {
			Paired bool `json:"paired"`
		} `json:"pairing-details"`
	} `json:"data"`
	// OldIdentities is where older releases of upstream kept the identities.
	OldIdentities json.RawMessage `json:"identities"`
	Notices       []client.Notice `json:"notices"`
	LastChangeID  uint64          `json:"last-change-id"`
	LastTaskID    uint64          `json:"last-task-id"`
	LastNoticeID  uint64          `json:"last-notice-id"`
}

// importUpstreamState imports upstream's state at this daemon's first start. After a failure it tries again
// at each later start, because an identity that was lost could be one that limits a user's rights. It
// returns nil if there is nothing to import.
func (o *Overlord) importUpstreamState(dir string) (*state.Inheritance, error) {
	pending := store.Load[bool](o.store, importTable)[importKey]
	if !o.store.Fresh() && !pending {
		return nil, nil
	}
	clearPending := store.Record{Table: importTable, Key: importKey}
	inherited, err := readUpstreamState(dir)
	switch {
	case err != nil:
		o.store.PutLater(store.Record{Table: importTable, Key: importKey, Value: true})
	case inherited == nil:
		o.store.PutLater(clearPending)
	default:
		inherited.Records = o.Identities.Adopt(inherited.Records)
		if pending {
			inherited.Records = append(inherited.Records, clearPending)
		}
		o.log.Printf("Imported the identities and custom notices of %q.", upstreamStateFile)
	}
	return inherited, err
}

// readUpstreamState reads upstream's state file, and returns nil if there is none. The file is never
// changed, so that a user can go back to upstream.
func readUpstreamState(dir string) (*state.Inheritance, error) {
	path := filepath.Join(dir, upstreamStateFile)
	text, err := textfile.ReadRegular(path, maxUpstreamStateSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var inherited *state.Inheritance
	if err == nil {
		inherited, err = parseUpstreamState(text)
	}
	if err != nil {
		return nil, fmt.Errorf(
			"cannot import identities and notices from %q, which is left as it is for the next start: %w", path, err)
	}
	return inherited, nil
}

// UpstreamIdentities returns the identities in upstream's state file, with their secrets. The map is empty
// if the file cannot be read.
func UpstreamIdentities(dir string) map[string]*client.Identity {
	identities := make(map[string]*client.Identity)
	inherited, _ := readUpstreamState(dir)
	if inherited != nil {
		for _, record := range inherited.Records {
			if identity, ok := record.Value.(client.Identity); ok {
				identities[record.Key] = &identity
			}
		}
	}
	return identities
}

func parseUpstreamState(text []byte) (*state.Inheritance, error) {
	var old upstreamState
	if err := json.Unmarshal(text, &old); err != nil {
		return nil, err
	}
	if old.Data.Identities == nil {
		old.Data.Identities = old.OldIdentities
	}
	records, err := identstate.Import(old.Data.Identities, old.Data.Pairing.Paired)
	if err != nil {
		return nil, err
	}
	inherited := &state.Inheritance{
		Last:    state.IDs{Change: old.LastChangeID, Task: old.LastTaskID, Notice: old.LastNoticeID},
		Records: records,
	}
	for _, notice := range old.Notices {
		// Changes are not imported, so a change-update notice would tell the Juju orchestrator of a
		// change that does not exist.
		if notice.Type == client.NoticeCustom {
			inherited.Notices = append(inherited.Notices, notice)
		}
	}
	return inherited, nil
}
