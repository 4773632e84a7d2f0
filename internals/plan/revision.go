package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/account"
)

// This file combines a Config with the contents of its files, and hashes the result. A running process whose
// hash differs from the plan's is out of date. Each value that goes into the hash is called an input, and has
// a name such as "command" or "environment.PORT".

// hashVersion is the first field of the bytes that are hashed. Changing it, or the encoding of any input,
// would restart every service on an upgrade.
const hashVersion = "pebble-config-v1"

// watchPrefix begins the name of each input that is a watched file. The file's path follows it.
const watchPrefix = "watch."

// checkPrefix begins the name of each input that is the endpoint of a check. The check's name follows it.
const checkPrefix = "check."

// limitsPrefix begins the name of each input that is a resource limit.
const limitsPrefix = "limits."

// proxyInput is the name of the input that has all of a service's "proxy".
const proxyInput = "proxy"

// Contents is what was read from a service's env files, watched paths and sources.
type Contents struct {
	// Env has the variables of all the service's env files, and over them those of "env-from".
	Env map[string]string
	// Watched pairs each path with a digest of its contents, or with a word for
	// its state, such as "missing".
	Watched Pairs
	// Sources has the files that were read for each of Config.RulesToRead, by the rule's declared path.
	Sources map[string][]CopiedFile
}

// Revision is a Config together with the contents of its files: everything that the service's process could
// observe, or was configured against.
type Revision struct {
	*Config
	// Launch shadows Config.Launch, which was expanded without the variables of the env files.
	Launch
	// Environment is every declared variable, those of env files included.
	Environment map[string]string
	// Hash is the SHA-256 of the inputs, in hex.
	Hash string
	// Files has the declared files, in order of path.
	Files []File

	// Err says why the service cannot run: a variable is not set, or has a value that its key cannot take.
	Err error

	// fromFiles and watched are the Env and the Watched of the Contents that were read.
	fromFiles map[string]string
	watched   Pairs
	// digests has a digest of each entry of "files", by its path.
	digests Pairs
	// sources has the unexpanded contents that Files was made from.
	sources map[string][]CopiedFile

	// private is nil unless the config's field of that name is set. It is then the same revision with placeholders.
	// filesArePrivate means that a declared file has one. privatePorts and replica are what At and AsCopy were given.
	private         *Revision
	filesArePrivate bool
	privatePorts    *PrivatePorts
	replica         int
}

// inputGroup holds the inputs of one kind. The name of each input is prefix followed by its key. An input
// that is not set is left out, so a field that a later release adds changes no hash until a layer uses it.
type inputGroup struct {
	prefix string
	Pairs
}

// With returns the effective config, given the contents of c's files.
func (c *Config) With(files Contents) *Revision {
	if c.precomputed != nil {
		return c.precomputed
	}
	r := &Revision{Config: c, Launch: c.Launch, Environment: c.Env, fromFiles: files.Env}
	if c.template != nil {
		var faults []*keyError
		r.Environment, r.Launch, faults = c.fill(files.Env)
		if len(faults) > 0 {
			r.Err = faults[0]
		}
	} else if len(files.Env) > 0 {
		r.Environment = union(union(c.Env, files.Env), c.ownEnv)
	}
	r.Err = cmp.Or(r.Err, r.buildFiles(files.Sources), r.addPrivate())
	if len(c.deferred) > 0 {
		r.Err = c.deferred[0]
	}
	return r.hashed(c.withoutOwnWrites(files.Watched))
}

// WithWatched returns a copy of r that keeps its command, environment and declared files, but has the watched
// files of other. other must be a later reading of the same config.
func (r *Revision) WithWatched(other *Revision) *Revision {
	return new(*r).hashed(other.watched)
}

// WithVariables returns r as it would be with the values that another reading of its config found in the env files
// and "env-from".
func (r *Revision) WithVariables(other *Revision) *Revision {
	if maps.Equal(r.fromFiles, other.fromFiles) {
		return r
	}
	return r.With(Contents{Env: other.fromFiles, Watched: r.watched, Sources: r.sources})
}

// HasOnlyOtherSecrets reports whether the variables that two revisions read from files differ in those of "env-from",
// and in no others.
func (r *Revision) HasOnlyOtherSecrets(other *Revision) bool {
	mine, theirs := maps.Clone(r.fromFiles), maps.Clone(other.fromFiles)
	for _, variable := range r.EnvFrom {
		delete(mine, variable.Name)
		delete(theirs, variable.Name)
	}
	return maps.Equal(mine, theirs) && !maps.Equal(r.fromFiles, other.fromFiles)
}

// hashed sets r's watched files, computes its hash, and returns r.
func (r *Revision) hashed(watched Pairs) *Revision {
	r.watched = watched
	hash := sha256.New()
	encoded := appendField(make([]byte, 0, 256), hashVersion)
	for _, group := range r.inputs() {
		for _, in := range group.Pairs {
			encoded = appendField(appendField(encoded, group.prefix, in.key), in.value)
			// Hash in pieces, so that the whole encoding is never in memory.
			if len(encoded) > 1024 {
				hash.Write(encoded)
				encoded = encoded[:0]
			}
		}
	}
	hash.Write(encoded)
	r.Hash = hex.EncodeToString(hash.Sum(nil))
	return r
}

// inputs returns the values that are hashed. It always returns the same groups, which ChangedFrom relies on.
// They must be in order of name, as the hashes of released versions were made in that order.
func (r *Revision) inputs() []inputGroup {
	single := func(name string, isSet bool, value string) inputGroup {
		if !isSet {
			return inputGroup{prefix: name}
		}
		return inputGroup{name, Pairs{{value: value}}}
	}
	var limits Pairs
	for _, limit := range r.Limits {
		limits = append(limits, pair{limit.Name, fmt.Sprint(limit.Soft, ":", limit.Hard)})
	}
	ports := make(map[string]string)
	for name, port := range r.Ports {
		ports[name] = port.String()
	}
	hasGroups := len(r.Groups) > 0 || r.AccountGroups
	withReplica := r.textsWithReplica()
	return []inputGroup{
		{checkPrefix, r.endpoints},
		single("command", true, joinFields(r.Argv...)),
		{"environment.", PairsOf(r.Environment)},
		{filesPrefix, r.digests},
		single("groups", hasGroups, joinFields(strconv.FormatBool(r.AccountGroups), joinFields(r.Groups...))),
		{limitsPrefix, limits},
		single("listen", len(r.Listen) > 0, encodeSockets(r.Listen)),
		single("listen-nonblocking", r.Nonblocking, "true"),
		{"ports.", PairsOf(ports)},
		single(proxyInput, len(r.Proxies) > 0, encodeProxies(r.Proxies)),
		single("replica", len(withReplica) > 0, joinFields(withReplica...)),
		single("stop-mode", r.StopMode == StopTree || r.StopMode == StopLeader, string(r.StopMode)),
		single("umask", r.Umask != nil, strconv.Itoa(orDefault(r.Umask, 0))),
		single("user", !r.Account.IsZero(), encodeAccount(r.Account)),
		{watchPrefix, r.watched},
		single("watchdog", r.Watchdog > 0, strconv.FormatInt(int64(r.Watchdog), 10)),
		single("working-dir", r.WorkingDir != "", r.WorkingDir),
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

// appendField appends one field as LENGTH:TEXT, where the text is all the parts joined. The length ensures
// that two different lists of fields never have the same encoding.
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

// ChangedFrom returns the names of the inputs in which r differs from old.
func (r *Revision) ChangedFrom(old *Revision) Changes {
	if r.Hash == old.Hash {
		return nil
	}
	var changed Changes
	before := old.inputs()
	for i, group := range r.inputs() {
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

// onlyChecks reports whether the endpoints of checks are all that changed.
func (c Changes) onlyChecks() bool {
	return !slices.ContainsFunc(c, func(input string) bool { return !strings.HasPrefix(input, checkPrefix) })
}

// Undoable reports whether going back to the older revision would change anything for the process. Watched
// files are not the daemon's to restore, and a check that has changed by itself has a trial of its own.
func (c Changes) Undoable() bool {
	return slices.ContainsFunc(c, func(input string) bool {
		return isNotWatched(input) && !strings.HasPrefix(input, checkPrefix)
	})
}

// HasLimits reports whether a resource limit is among the changes.
func (c Changes) HasLimits() bool {
	return slices.ContainsFunc(c, func(input string) bool { return strings.HasPrefix(input, limitsPrefix) })
}

// HasProxy reports whether "proxy" is among the changes.
func (c Changes) HasProxy() bool { return slices.Contains(c, proxyInput) }

// Declared returns the changes that are to declared files.
func (c Changes) Declared() Changes {
	return slices.DeleteFunc(slices.Clone(c), func(input string) bool { return !strings.HasPrefix(input, filesPrefix) })
}

// WatchedPaths returns the paths of the watched files that changed.
func (c Changes) WatchedPaths() (paths Changes) {
	for _, input := range c.Watched() {
		paths = append(paths, strings.TrimPrefix(input, watchPrefix))
	}
	return paths
}

// String lists the first few names, for a line of a log or a table.
func (c Changes) String() string {
	const most = 8
	if len(c) <= most {
		return strings.Join(c, ", ")
	}
	return strings.Join(c[:most], ", ") + " and " + strconv.Itoa(len(c)-most) + " more"
}
