package identstate

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
)

// Event is what an update did to one identity.
type Event struct {
	Kind EventKind
	Name string
	// Access is the new level, unless the identity was deleted.
	Access Access
}

// Detail returns the text that follows the caller's name in the audit log: "NAME,ACCESS", or "NAME"
// for a deletion.
func (e Event) Detail() string {
	if e.Kind == Deleted {
		return e.Name
	}
	return e.Name + "," + e.Access.String()
}

// EventKind is the name of an event in the audit log.
type EventKind string

// The kinds of Event.
const (
	Created EventKind = "user_created"
	Updated EventKind = "user_updated"
	Deleted EventKind = "user_deleted"
)

// update is the result of a valid request, before it is saved and put in force.
type update struct {
	// identities is the complete new set of identities.
	identities map[string]*Identity
	events     []Event
	// changed names the identities that the events are about.
	changed []string
}

// prepare validates a request, and works out its result without changing anything.
func prepare(current *snapshot, req client.IdentitiesRequest) (*update, error) {
	u := &update{identities: maps.Clone(current.byName)}
	names := slices.Sorted(maps.Keys(req.Identities))
	if err := checkAction(req, names, u.identities); err != nil {
		return nil, err
	}
	for _, name := range names {
		if err := validate(name, req.Identities[name]); err != nil {
			return nil, fmt.Errorf("cannot %s identity %.300q: %w", req.Action, name, err)
		}
		u.set(name, req.Identities[name])
	}
	if err := u.checkWhole(); err != nil {
		return nil, fmt.Errorf("cannot %s identities: %w", req.Action, err)
	}
	return u, nil
}

// checkAction checks the rules of the request's action: whether each name must or must not exist
// already, and whether its value must be null.
func checkAction(req client.IdentitiesRequest, names []string, current map[string]*Identity) error {
	switch req.Action {
	case client.IdentityActionReplace:
		return nil
	case client.IdentityActionAdd, client.IdentityActionUpdate, client.IdentityActionRemove:
	default:
		return fmt.Errorf(`cannot change identities: action must be "add", "update", "replace" or "remove", not %q`,
			req.Action)
	}
	adding := req.Action == client.IdentityActionAdd
	removing := req.Action == client.IdentityActionRemove
	var wrong []string
	for _, name := range names {
		null := req.Identities[name] == nil
		exists := current[name] != nil
		switch {
		case null && !removing:
			return fmt.Errorf("cannot %s identity %q: its value must not be null", req.Action, name)
		case !null && removing:
			return fmt.Errorf("cannot remove identity %q: its value must be null", name)
		case adding && exists, !adding && !exists:
			wrong = append(wrong, name)
		}
	}
	switch {
	case len(wrong) == 0:
		return nil
	case adding:
		return fmt.Errorf("identities already exist: %s", listNames(wrong))
	}
	return fmt.Errorf("identities do not exist: %s", listNames(wrong))
}

// listNames joins names for an error message. It quotes only the invalid names, which could be
// misread.
func listNames(names []string) string {
	for i, name := range names {
		if !validName(name) {
			names[i] = fmt.Sprintf("%q", name)
		}
	}
	return strings.Join(names, ", ")
}

// set adds or replaces an identity, or removes it if declared is nil.
func (u *update) set(name string, declared *client.Identity) {
	event := Event{Kind: Updated, Name: name}
	old := u.identities[name]
	switch {
	case old == nil && declared == nil:
		return
	case old != nil && reflect.DeepEqual(&old.declared, declared):
		return
	case old == nil:
		event.Kind = Created
	}
	if declared == nil {
		event.Kind = Deleted
		delete(u.identities, name)
	} else {
		u.identities[name] = newIdentity(name, *declared)
		event.Access = u.identities[name].Access
	}
	u.events = append(u.events, event)
	u.changed = append(u.changed, name)
}

// checkWhole checks the rules that involve several identities: the limit on their number, and that
// no two share a user id. It refuses only violations that involve the identities in this update, so
// that an imported state which breaks the rules can still be repaired.
func (u *update) checkWhole() error {
	owners := make(map[uint32][]string)
	for name, id := range u.identities {
		if id.UID != nil {
			owners[*id.UID] = append(owners[*id.UID], name)
		}
	}
	for _, event := range u.events {
		id := u.identities[event.Name]
		switch {
		case event.Kind == Created && len(u.identities) > maxIdentities:
			return fmt.Errorf("there would be more than %d", maxIdentities)
		case id != nil && id.UID != nil && len(owners[*id.UID]) > 1:
			slices.Sort(owners[*id.UID])
			return fmt.Errorf("user-id %d would belong to more than one: %s", *id.UID, listNames(owners[*id.UID]))
		}
	}
	return nil
}

// records returns the store's records for the named identities. A removed identity has a record
// with no value.
func (u *update) records(names []string) (records []store.Record) {
	for _, name := range names {
		record := store.Record{Table: identityTable, Key: name}
		if id := u.identities[name]; id != nil {
			record.Value = id.declared
		}
		records = append(records, record)
	}
	return records
}
