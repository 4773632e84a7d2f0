package watchstate

import (
	"cmp"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/pebble/pebble/internals/envfile"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
)

// item is one env file, or one pattern of "watch".
type item struct {
	path    string
	envFile bool
}

// itemsOf lists a service's env files, and then its patterns.
func itemsOf(config *plan.Config) (items []item) {
	for _, file := range config.EnvFiles {
		items = append(items, item{file.Path, true})
	}
	for _, pattern := range config.Watch {
		items = append(items, item{pattern, false})
	}
	return items
}

// source is an item, read and watched once for all the services that name it.
type source struct {
	// Guarded by the manager's lock.
	users     map[*service]bool
	interests map[string]*interest // by path
	watches   map[int]*interest    // by inotify's number for the watch
	watchErr  error                // why it cannot be watched
	warnedOf  map[string]bool      // the keys of an env file whose references have had their warning

	reading  sync.Mutex // held throughout, so that those who wait can share the next
	contents *contents  // the same pointer for as long as nothing changes
	asOf     time.Time  // contents has every write from before this
}

// contents is what a reading found.
type contents struct {
	// values has an env file's variables, or each watched path's digest.
	values map[string]string
	// sorted is the digests as each service's hash takes them.
	sorted plan.Pairs
	// err means that the reading is no good, so a service cannot start.
	err error
	// unreadable is the first watched path whose contents cannot be seen.
	unreadable error
}

func (c *contents) equal(other *contents) bool {
	return other != nil && maps.Equal(c.values, other.values) && fmt.Sprint(c.err, c.unreadable) == fmt.Sprint(other.err, other.unreadable)
}

// pass is one look at the files of any number of services. It is safe for concurrent use.
type pass struct {
	since   time.Time // no write from before this may be missed
	digests digestCache

	mu    sync.Mutex
	items map[item]func() *contents // each reads its item at the first call
}

func newPass(since time.Time) *pass {
	return &pass{since: since, items: make(map[item]func() *contents)}
}

// contentsOf returns what each of a service's items holds.
func (m *Manager) contentsOf(config *plan.Config, p *pass) []*contents {
	items := itemsOf(config)
	parts := make([]*contents, len(items))
	pathguard.Each(items, func(i int, it item) {
		p.mu.Lock()
		if p.items[it] == nil {
			p.items[it] = sync.OnceValue(func() *contents { return m.fetch(it, p) })
		}
		fetch := p.items[it]
		p.mu.Unlock()
		parts[i] = fetch()
	})
	return parts
}

// fetch reads an item, unless someone else has done so recently enough.
func (m *Manager) fetch(it item, p *pass) *contents {
	m.mu.Lock()
	src := m.sources[it]
	m.mu.Unlock()
	if src == nil { // it is not in the plan
		return read(it, &p.digests).contents
	}
	src.reading.Lock()
	defer src.reading.Unlock()
	if src.asOf.After(p.since) {
		return src.contents
	}
	r := read(it, &p.digests)
	if src.asOf = r.asOf; !r.equal(src.contents) {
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

// warnOfReferences warns of each value of an env file that looks as if it were expanded.
// It remembers keys and not lines, so that an edit higher up repeats no warning.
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

func (m *Manager) watch(src *source, interests map[string]*interest) {
	src.interests = interests
	if src.watchErr = m.watcher.start(m); src.watchErr != nil {
		return
	}
	var unseen bool
	if unseen, src.watchErr = m.watcher.set(src, interests); unseen && src.watchErr == nil {
		for s := range src.users {
			s.scheduleRead() // something may have changed before the watch began
		}
	}
}

func (src *source) debounce() {
	for s := range src.users {
		s.debounce()
	}
}

// view is a service's config together with its files.
type view struct {
	parts           []*contents // in the order of itemsOf
	effective       *plan.Effective
	err, unreadable error
}

func newView(config *plan.Config, parts []*contents) *view {
	v := &view{parts: parts}
	files := plan.Files{Env: map[string]string{}}
	for i, file := range config.EnvFiles {
		err := parts[i].err
		skipped := file.Optional && isMissing(err)
		if err != nil && !skipped && v.err == nil {
			v.err = fmt.Errorf("env file: %w", err)
		}
		maps.Copy(files.Env, parts[i].values)
	}
	var watched []plan.Pairs
	for _, part := range parts[len(config.EnvFiles):] {
		v.err = cmp.Or(v.err, part.err)
		if part.unreadable != nil && v.unreadable == nil {
			v.unreadable = fmt.Errorf("service %q: %w", config.Name, part.unreadable)
		}
		watched = append(watched, part.sorted)
	}
	files.Watched = plan.MergePairs(watched)
	v.effective = config.With(files)
	v.err = cmp.Or(v.err, v.effective.Err)
	return v
}

func (v *view) result() (*plan.Effective, error) {
	if v.err != nil {
		return nil, v.err
	}
	return v.effective, nil
}
