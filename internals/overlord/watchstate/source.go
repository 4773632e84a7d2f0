package watchstate

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pebble/pebble/internals/envfile"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// item is one path or pattern that a service names, with the way in which it is read.
type item struct {
	path string
	kind itemKind
}

type itemKind int

const (
	// watchPattern is an item of "watch" or "watch-restart".
	watchPattern itemKind = iota
	envFile
	// variableFile is a file of "env-from".
	variableFile
	// copySource is the "source" of an entry of "files", and declaredPath is the path that the entry is written to.
	copySource
	declaredPath
)

// itemsOf lists a service's items. Configs that name the same files give the same list.
func itemsOf(config *plan.Config) (items []item) {
	for _, file := range config.EnvFiles {
		items = append(items, item{file.Path, envFile})
	}
	for _, variable := range config.EnvFrom {
		items = append(items, item{variable.Path, variableFile})
	}
	for _, pattern := range config.Watch {
		items = append(items, item{pattern, watchPattern})
	}
	for _, rule := range config.RulesToRead() {
		items = append(items, item{rule.Source, copySource})
	}
	for _, rule := range config.Files {
		items = append(items, item{rule.Path, declaredPath})
	}
	return items
}

// source holds the state of one item, which is read and watched once for all the services that name it.
type source struct {
	// Manager.mu guards the fields from users to warnedOf.

	users map[*service]bool
	// interests has the paths that the latest reading depended on, each with the inotify events
	// that could change the result.
	interests map[string]*interest
	// watches has the interests that inotify is watching, by watch descriptor.
	watches map[int]*interest
	// watchErr says why the item cannot be watched, and must be polled.
	watchErr error
	// warnedOf has the keys of an env file that warnOfReferences has already warned of.
	warnedOf map[string]bool

	// reading guards the fields below. It is held for the whole of a reading, so that all the callers
	// who wait for it can share the next reading.
	reading sync.Mutex
	// contents stays the same pointer for as long as the files do not change.
	contents *contents
	// asOf says how fresh contents is: it includes every write that was made before this time.
	asOf time.Time
}

// contents is what a reading found.
type contents struct {
	// values has an env file's variables, each watched path's digest, or the state of each declared file.
	values map[string]string
	// copied has the files of a copySource, or the one file of a variableFile. links has the target of each symlink
	// through which they were read, by the link's real path.
	copied []plan.CopiedFile
	links  map[string]string
	// sorted has the digests in order of path, which is the form in which they go into the hash of
	// a service's config.
	sorted plan.Pairs
	// err is set if the reading failed, in which case the service cannot start.
	err error
	// unreadable is the error of the first watched path that could not be read. It does not stop a start.
	unreadable error
}

func (c *contents) equal(other *contents) bool {
	if other == nil || !maps.Equal(c.values, other.values) {
		return false
	}
	if !slices.Equal(c.copied, other.copied) || !maps.Equal(c.links, other.links) {
		return false
	}
	return fmt.Sprint(c.err, c.unreadable) == fmt.Sprint(other.err, other.unreadable)
}

// pass is one round of reading the files of any number of services, in which each item is read at most once.
// It is safe for concurrent use.
type pass struct {
	// since says how fresh the results must be: they include every write that was made before this time. An
	// existing reading that began later can be reused.
	since   time.Time
	digests digestCache

	mu sync.Mutex
	// items has a function for each item, which reads the item at its first call and remembers the result.
	items map[item]func() *contents
}

func newPass(since time.Time) *pass {
	return &pass{since: since, items: make(map[item]func() *contents)}
}

// contentsOf returns the contents of each of a service's items, in the order of itemsOf.
func (m *Manager) contentsOf(config *plan.Config, p *pass) []*contents {
	items := itemsOf(config)
	parts := m.fetchAll(items, p)
	// Two items may be in one Kubernetes volume, as a key and its certificate are, and must be of one version.
	for rereads := 0; ; rereads++ {
		odd := firstOfAnotherVersion(parts)
		if odd < 0 {
			return parts
		}
		if rereads == maxRereads {
			parts[odd] = &contents{err: cannotRead(items[odd].path, errKeepsChanging)}
			return parts
		}
		parts = m.fetchAll(items, newPass(time.Now()))
	}
}

// fetchAll returns the contents of the items of one service, each of which it fetches once in a pass.
func (m *Manager) fetchAll(items []item, p *pass) []*contents {
	parts := make([]*contents, len(items))
	var copiedBytes atomic.Int64
	pathguard.Each(items, func(i int, it item) {
		if it.kind == copySource && copiedBytes.Load() > plan.MaxFilesSize {
			// Each source may be nearly as large as the limit, so reading them all could exhaust the memory.
			parts[i] = &contents{err: fmt.Errorf("%q %w", it.path, plan.ErrFilesTooLarge)}
			return
		}
		p.mu.Lock()
		if p.items[it] == nil {
			p.items[it] = sync.OnceValue(func() *contents { return m.fetch(it, p) })
		}
		fetch := p.items[it]
		p.mu.Unlock()
		parts[i] = fetch()
		if it.kind == copySource {
			for _, file := range parts[i].copied {
				copiedBytes.Add(int64(len(file.Data)))
			}
		}
	})
	return parts
}

// fetch returns the contents of an item. It reads the item and renews its watches, unless another pass has
// read it since p.since.
func (m *Manager) fetch(it item, p *pass) *contents {
	m.mu.Lock()
	src := m.sources[it]
	m.mu.Unlock()
	if src == nil && it.kind == declaredPath {
		// The state of a declared path serves only to notice a change, and nothing follows this path.
		return new(contents)
	}
	if src == nil {
		// No service in the plan names the item, so there is nothing to keep or to watch.
		return read(it, &p.digests).contents
	}
	src.reading.Lock()
	defer src.reading.Unlock()
	if src.asOf.After(p.since) {
		return src.contents
	}
	r := read(it, &p.digests)
	src.asOf = r.asOf
	if !r.equal(src.contents) {
		src.contents = r.contents
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sources[it] == src && !m.closed && !pathguard.IsHung(r.err) {
		m.watch(src, r.interests)
		m.warnOfReferences(it.path, src, r.references)
	}
	return src.contents
}

// maxReferenceWarnings keeps one env file from crowding out all other warnings.
const maxReferenceWarnings = 100

// warnOfReferences warns of each value in an env file that refers to an earlier variable, since env files are
// not expanded. It remembers keys and not line numbers, so that an edit higher up in the file repeats no
// warning.
func (m *Manager) warnOfReferences(path string, src *source, references []envfile.Reference) {
	for _, reference := range references {
		if !src.warnedOf[reference.Key] && len(src.warnedOf) < maxReferenceWarnings {
			src.warnedOf[reference.Key] = true
			m.opts.Warn(fmt.Sprintf("%s:%d: the value of %q refers to an earlier line, but nothing in an env file "+
				"is expanded; write the value out, or put it in single quotes to keep it as it is",
				path, reference.Line, phrase.Abridge(reference.Key, 100)))
		}
	}
}

// watch makes inotify watch the given interests for a source, in place of its earlier ones. The caller holds
// m.mu.
func (m *Manager) watch(src *source, interests map[string]*interest) {
	src.interests = interests
	src.watchErr = m.watcher.start(m)
	if src.watchErr != nil {
		return
	}
	var mayHaveMissed bool
	mayHaveMissed, src.watchErr = m.watcher.set(src, interests)
	if mayHaveMissed && src.watchErr == nil {
		for s := range src.users {
			// A file may have changed between the reading and the start of the new watch.
			s.scheduleRead()
		}
	}
}

// debounce schedules a reading for each service that names the item, once its files have stopped changing.
func (src *source) debounce() {
	for s := range src.users {
		s.debounce()
	}
}
