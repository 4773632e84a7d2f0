// Package account resolves the user and group that a layer or a request names.
package account

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
)

// Spec is a user and a group as declared: each by name, by id, or by both.
type Spec struct {
	UserID  *int   `yaml:"user-id,omitempty"`
	User    string `yaml:"user,omitempty"`
	GroupID *int   `yaml:"group-id,omitempty"`
	Group   string `yaml:"group,omitempty"`
}

// Account is a resolved Spec.
type Account struct {
	UID, GID int
	// Name and Home are empty for a uid that the password database lacks.
	Name, Home string

	// isPrimaryGroup is true if GID is the group that the password database gives the user.
	isPrimaryGroup bool
}

// IsZero reports whether s names nobody, which stands for the daemon's own user.
func (s Spec) IsZero() bool { return s == Spec{} }

// Over returns s with a missing user or group taken from base. A name and its id are taken together, so that
// a name from one Spec is never paired with an id from the other.
func (s Spec) Over(base Spec) Spec {
	if s.User == "" && s.UserID == nil {
		s.User = base.User
		s.UserID = base.UserID
	}
	if s.Group == "" && s.GroupID == nil {
		s.Group = base.Group
		s.GroupID = base.GroupID
	}
	return s
}

// Resolve looks s up in the password and group databases. It returns nil for
// the zero Spec.
func (s Spec) Resolve() (*Account, error) {
	if s.IsZero() {
		return nil, nil
	}
	if err := cmp.Or(checkID("user", s.UserID), checkID("group", s.GroupID)); err != nil {
		return nil, err
	}
	account, err := s.resolveUser()
	if err != nil {
		return nil, err
	}
	primaryGID := account.GID
	switch {
	case s.Group != "":
		account.GID, err = lookupGroup(s.Group, s.GroupID)
		if err != nil {
			return nil, err
		}
	case s.GroupID != nil:
		account.GID = *s.GroupID
	case account.Name == "" && account.UID == os.Getuid():
		account.GID = os.Getgid()
	case account.Name == "":
		return nil, fmt.Errorf("user-id %d is not in the password database, so it needs a group", account.UID)
	}
	account.isPrimaryGroup = account.Name != "" && account.GID == primaryGID
	return account, nil
}

// resolveUser looks up the user of s, and returns an account with that user's primary group. A user-id that
// the password database lacks gives an account with only a UID.
func (s Spec) resolveUser() (*Account, error) {
	var entry *user.User
	var err error
	switch {
	case s.User != "":
		entry, err = user.Lookup(s.User)
		if err != nil {
			return nil, lookupError("user", s.User, err)
		}
	case s.UserID != nil:
		entry, err = user.LookupId(strconv.Itoa(*s.UserID))
		if err != nil {
			return &Account{UID: *s.UserID}, nil //nolint:nilerr // A user-id needs no entry in the database.
		}
	default:
		return nil, errors.New("a group needs a user as well")
	}
	account := &Account{Name: entry.Username, Home: entry.HomeDir}
	account.UID, err = parseAndMatchID("user", entry.Username, entry.Uid, s.UserID)
	if err != nil {
		return nil, err
	}
	account.GID, err = parseAndMatchID("group of user", entry.Username, entry.Gid, nil)
	if err != nil {
		return nil, err
	}
	return account, nil
}

// Groups returns the sorted ids of supplementary groups, each of which is given by name or by id. If own is
// true, it adds the groups that the group database gives the account's user. A nil account stands for the
// daemon's own user.
func (a *Account) Groups(named []string, own bool) (gids []int, err error) {
	if own {
		uid := os.Getuid()
		if a != nil {
			uid = a.UID
		}
		entry, err := user.LookupId(strconv.Itoa(uid))
		if a != nil && a.Name != "" {
			// Two users may share an id and have different groups, so prefer the name.
			entry, err = user.Lookup(a.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("user-id %d is not in the password database, so it has no account-groups", uid)
		}
		ids, err := entry.GroupIds()
		if err != nil {
			return nil, fmt.Errorf("cannot list the groups of user %q: %w", entry.Username, err)
		}
		named = slices.Concat(named, ids)
	}
	for _, name := range named {
		gid, err := strconv.Atoi(name)
		if err != nil {
			gid, err = lookupGroup(name, nil)
			if err != nil {
				return nil, err
			}
		}
		gids = append(gids, gid)
	}
	slices.Sort(gids)
	return slices.Compact(gids), nil
}

// lookupGroup returns the id of a named group. If declared is not nil, the id must equal it.
func lookupGroup(name string, declared *int) (gid int, err error) {
	entry, err := user.LookupGroup(name)
	if err != nil {
		return 0, lookupError("group", name, err)
	}
	return parseAndMatchID("group", name, entry.Gid, declared)
}

// checkID refuses ids that would wrap around, or mean "unchanged" to the kernel.
func checkID(kind string, id *int) error {
	if id == nil {
		return nil
	}
	if *id < 0 || int64(*id) >= math.MaxUint32 {
		return fmt.Errorf("%s-id %d is out of range", kind, *id)
	}
	return nil
}

// parseAndMatchID parses an id that was found in a database. If an id was declared too, the two must be
// equal.
func parseAndMatchID(kind, name, found string, declared *int) (int, error) {
	id, err := strconv.Atoi(found)
	if err != nil {
		return 0, fmt.Errorf("%s %q has the invalid id %q", kind, name, found)
	}
	if declared != nil && *declared != id {
		return 0, fmt.Errorf("%s %q has id %d, not %d", kind, name, id, *declared)
	}
	return id, nil
}

func lookupError(kind, name string, err error) error {
	isUnknown := errors.As(err, new(user.UnknownUserError)) || errors.As(err, new(user.UnknownGroupError))
	hasNoDatabase := errors.Is(err, fs.ErrNotExist)
	if isUnknown || hasNoDatabase {
		return fmt.Errorf("unknown %s %q", kind, name)
	}
	return fmt.Errorf("cannot look up %s %q: %w", kind, name, err)
}
