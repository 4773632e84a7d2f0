package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/account"
)

// hashVersion begins every encoding. Changing it, or how any input is encoded,
// would restart every service on an upgrade.
const hashVersion = "pebble-config-v1"

const watchPrefix = "watch."

// Files is what was read from a service's env files and watched paths.
type Files struct {
	Env map[string]string
	// Watched pairs each path with a digest of its contents, or with a word for
	// its state, such as "missing".
	Watched Pairs
}

// Effective is everything that a service's process could observe or was
// configured against.
type Effective struct {
	*Config
	// Launch hides the Config's, which knows nothing of env files.
	Launch
	// Environment is every declared variable, those of env files included.
	Environment map[string]string
	// Hash is the SHA-256 of the inputs, in hex.
	Hash string

	// Err is why it cannot run: a variable is not set, or has a value that its key cannot take.
	Err error

	fromFiles map[string]string
	watched   Pairs
}

// inputGroup is the inputs of one kind. Each is named by prefix and its key. An
// unset one is left out, so a field that a later release adds changes no hash
// until it is used.
type inputGroup struct {
	prefix string
	Pairs
}

// With returns the effective config, given the contents of c's files.
func (c *Config) With(files Files) *Effective {
	if c.fileless != nil {
		return c.fileless
	}
	e := &Effective{Config: c, Launch: c.Launch, Environment: c.Env, fromFiles: files.Env}
	if c.template != nil {
		var faults []*keyError
		if e.Environment, e.Launch, faults = c.fill(files.Env); len(faults) > 0 {
			e.Err = faults[0]
		}
	} else if len(files.Env) > 0 {
		e.Environment = union(union(c.Env, files.Env), c.ownEnv)
	}
	if len(c.deferred) > 0 {
		e.Err = c.deferred[0]
	}
	return e.hashed(files.Watched)
}

// WithWatched returns e's command and environment beside the watched files of
// other, which is a later reading of the same config.
func (e *Effective) WithWatched(other *Effective) *Effective {
	return new(*e).hashed(other.watched)
}

// hashed fills in the watched files and the hash.
func (e *Effective) hashed(watched Pairs) *Effective {
	e.watched = watched
	hash := sha256.New()
	encoded := appendField(make([]byte, 0, 256), hashVersion)
	for _, group := range e.inputs() {
		for _, in := range group.Pairs {
			encoded = appendField(appendField(encoded, group.prefix, in.key), in.value)
			if len(encoded) > 1024 { // so that the whole encoding is never held
				hash.Write(encoded)
				encoded = encoded[:0]
			}
		}
	}
	hash.Write(encoded)
	e.Hash = hex.EncodeToString(hash.Sum(nil))
	return e
}

// inputs returns what is hashed: always the same groups, which must be in order of name.
func (e *Effective) inputs() []inputGroup {
	single := func(name string, isSet bool, value string) inputGroup {
		if !isSet {
			return inputGroup{prefix: name}
		}
		return inputGroup{name, Pairs{{value: value}}}
	}
	var limits Pairs
	for _, limit := range e.Limits {
		limits = append(limits, pair{limit.Name, fmt.Sprint(limit.Soft, ":", limit.Hard)})
	}
	ports := make(map[string]string)
	for name, port := range e.Ports {
		ports[name] = port.String()
	}
	return []inputGroup{
		{"check.", e.endpoints},
		single("command", true, joinFields(e.Argv...)),
		{"environment.", PairsOf(e.Environment)},
		single("groups", len(e.Groups) > 0 || e.AccountGroups, joinFields(strconv.FormatBool(e.AccountGroups), joinFields(e.Groups...))),
		{"limits.", limits},
		single("listen", len(e.Listen) > 0, encodeSockets(e.Listen)),
		single("listen-nonblocking", e.Nonblocking, "true"),
		{"ports.", PairsOf(ports)},
		single("stop-mode", e.StopMode == StopTree || e.StopMode == StopLeader, string(e.StopMode)),
		single("umask", e.Umask != nil, strconv.Itoa(orDefault(e.Umask, 0))),
		single("user", !e.Account.IsZero(), encodeAccount(e.Account)),
		{watchPrefix, e.watched},
		single("working-dir", e.WorkingDir != "", e.WorkingDir),
	}
}

func encodeSockets(sockets []Socket) string {
	var fields []string
	for _, socket := range sockets {
		fields = append(fields, socket.Name, socket.Address())
	}
	return joinFields(fields...)
}

func encodeAccount(a account.Spec) string {
	id := func(n *int) string {
		if n == nil {
			return ""
		}
		return strconv.Itoa(*n)
	}
	return joinFields(a.User, id(a.UserID), a.Group, id(a.GroupID))
}

// appendField writes LENGTH:TEXT, so no two lists of fields encode alike. The text may come in parts.
func appendField(encoded []byte, parts ...string) []byte {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	encoded = append(strconv.AppendInt(encoded, int64(length), 10), ':')
	for _, part := range parts {
		encoded = append(encoded, part...)
	}
	return encoded
}

func joinFields(fields ...string) string {
	var encoded []byte
	for _, field := range fields {
		encoded = appendField(encoded, field)
	}
	return string(encoded)
}

// Changes is the sorted names of the inputs in which two configs differ. It
// holds no values, so anyone may see it.
type Changes []string

// ChangedFrom returns how e differs from old.
func (e *Effective) ChangedFrom(old *Effective) Changes {
	if e.Hash == old.Hash {
		return nil
	}
	var changed Changes
	before := old.inputs()
	for i, group := range e.inputs() {
		for _, key := range differingKeys(group.Pairs, before[i].Pairs) {
			changed = append(changed, group.prefix+key)
		}
	}
	return changed
}

// OnlyWatched reports whether watched files are all that changed.
func (c Changes) OnlyWatched() bool { return !slices.ContainsFunc(c, isNotWatched) }

// Watched returns the changes that are to watched files.
func (c Changes) Watched() Changes { return slices.DeleteFunc(slices.Clone(c), isNotWatched) }

func isNotWatched(input string) bool { return !strings.HasPrefix(input, watchPrefix) }

// String lists the first few names, for a line of a log or a table.
func (c Changes) String() string {
	const most = 8
	if len(c) <= most {
		return strings.Join(c, ", ")
	}
	return strings.Join(c[:most], ", ") + " and " + strconv.Itoa(len(c)-most) + " more"
}
