package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/sorting"
)

// hashVersion begins every encoding. Changing it, or how any input is encoded,
// would restart every service on an upgrade.
const hashVersion = "pebble-config-v1"

const watchPrefix = "watch."

// Files is what was read from a service's env files and watched paths.
type Files struct {
	Env map[string]string
	// Watched maps each path to a digest of its contents, or to a word for its
	// state, such as "missing".
	Watched map[string]string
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

	// Err is why it cannot run: a variable is not set.
	Err error

	fromFiles map[string]string
	inputs    []input // by name
}

// input is one named part of an Effective. An unset one is left out, so a field
// that a later release adds changes no hash until it is used.
type input struct{ name, value string }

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
	return e.hashed(files.Watched)
}

// WithWatched returns e's command and environment beside the watched files of
// other, which is a later reading of the same config.
func (e *Effective) WithWatched(other *Effective) *Effective {
	watched := make(map[string]string)
	for _, in := range other.inputs {
		if path, ok := strings.CutPrefix(in.name, watchPrefix); ok {
			watched[path] = in.value
		}
	}
	return new(*e).hashed(watched)
}

// hashed fills in the inputs and the hash.
func (e *Effective) hashed(watched map[string]string) *Effective {
	e.inputs = e.listInputs(watched)
	encoded := appendField(make([]byte, 0, 256), hashVersion)
	for _, in := range e.inputs {
		encoded = appendField(appendField(encoded, in.name), in.value)
	}
	sum := sha256.Sum256(encoded)
	e.Hash = hex.EncodeToString(sum[:])
	return e
}

func (e *Effective) listInputs(watched map[string]string) []input {
	inputs := []input{{"command", joinFields(e.Argv...)}}
	if !e.Account.IsZero() {
		inputs = append(inputs, input{"user", encodeAccount(e.Account)})
	}
	if e.WorkingDir != "" {
		inputs = append(inputs, input{"working-dir", e.WorkingDir})
	}
	if len(e.Listen) > 0 {
		inputs = append(inputs, input{"listen", encodeSockets(e.Listen)})
	}
	if len(e.Groups) > 0 || e.AccountGroups {
		inputs = append(inputs, input{"groups", joinFields(strconv.FormatBool(e.AccountGroups), joinFields(e.Groups...))})
	}
	if e.Umask != nil {
		inputs = append(inputs, input{"umask", strconv.Itoa(*e.Umask)})
	}
	if e.StopMode == StopTree || e.StopMode == StopLeader {
		inputs = append(inputs, input{"stop-mode", string(e.StopMode)})
	}
	for _, limit := range e.Limits {
		inputs = append(inputs, input{"limits." + limit.Name, fmt.Sprint(limit.Soft, ":", limit.Hard)})
	}
	for key, value := range e.Environment {
		inputs = append(inputs, input{"environment." + key, value})
	}
	for name, port := range e.Ports {
		inputs = append(inputs, input{"ports." + name, port.String()})
	}
	for path, digest := range watched {
		inputs = append(inputs, input{watchPrefix + path, digest})
	}
	for check, address := range e.endpoints {
		inputs = append(inputs, input{"check." + check, address})
	}
	sorting.By(inputs, func(a, b input) int { return cmp.Compare(a.name, b.name) })
	return inputs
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

// appendField writes LENGTH:TEXT, so no two lists of fields encode alike.
func appendField(encoded []byte, text string) []byte {
	return append(append(strconv.AppendInt(encoded, int64(len(text)), 10), ':'), text...)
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
	for a, b := e.inputs, old.inputs; len(a)+len(b) > 0; {
		switch {
		case len(b) == 0 || len(a) > 0 && a[0].name < b[0].name:
			changed, a = append(changed, a[0].name), a[1:]
		case len(a) == 0 || b[0].name < a[0].name:
			changed, b = append(changed, b[0].name), b[1:]
		default:
			if a[0].value != b[0].value {
				changed = append(changed, a[0].name)
			}
			a, b = a[1:], b[1:]
		}
	}
	return changed
}

// OnlyWatched reports whether watched files are all that changed.
func (c Changes) OnlyWatched() bool {
	return !slices.ContainsFunc(c, func(name string) bool { return !strings.HasPrefix(name, watchPrefix) })
}

// Watched returns the changes that are to watched files.
func (c Changes) Watched() Changes {
	return slices.DeleteFunc(slices.Clone(c), func(name string) bool { return !strings.HasPrefix(name, watchPrefix) })
}

// String lists the first few names, for a line of a log or a table.
func (c Changes) String() string {
	const most = 8
	if len(c) <= most {
		return strings.Join(c, ", ")
	}
	return strings.Join(c[:most], ", ") + " and " + strconv.Itoa(len(c)-most) + " more"
}
