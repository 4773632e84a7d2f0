package watchstate

import (
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// watcher maps inotify's events to the services that they concern. It watches
// directories, never files, so it sees renames into place and symlink swaps.
// The manager's lock guards it.
type watcher struct {
	inotify *fsnotify.Watcher
	refused error

	dirs      map[string]*watchedDir
	interests map[*service][]interest
}

type watchedDir struct {
	active bool
	// byName holds the services with an interest in each entry, or in everyName.
	byName map[string]map[*service]bool
}

// start opens inotify on first need.
func (w *watcher) start(m *Manager) {
	if w.inotify != nil {
		return
	}
	if w.dirs == nil {
		w.dirs, w.interests = make(map[string]*watchedDir), make(map[*service][]interest)
	}
	if w.inotify, w.refused = fsnotify.NewWatcher(); w.refused == nil {
		go m.listen(w.inotify)
	}
}

// set replaces a service's interests. It reports whether any of them could
// have changed unseen, and an error if one cannot be watched.
func (w *watcher) set(s *service, interests []interest) (unseen bool, err error) {
	if w.inotify == nil {
		return false, w.refused
	}
	old := w.interests[s]
	had := make(map[interest]bool, len(old))
	for _, in := range old {
		had[in] = true
	}
	for _, in := range interests {
		dir := w.dirs[in.dir]
		if dir == nil {
			dir = &watchedDir{byName: make(map[string]map[*service]bool)}
			w.dirs[in.dir] = dir
		}
		if dir.byName[in.name] == nil {
			dir.byName[in.name] = make(map[*service]bool)
		}
		dir.byName[in.name][s] = true
		unseen = unseen || !had[in] || !dir.active
		delete(had, in)
		if !dir.active {
			addErr := w.inotify.Add(in.dir)
			if dir.active = addErr == nil; addErr != nil && !isMissing(addErr) {
				err = addErr
			}
		}
	}
	for in := range had {
		w.drop(s, in)
	}
	if w.interests[s] = interests; len(interests) == 0 {
		delete(w.interests, s)
	}
	return unseen, err
}

func (w *watcher) drop(s *service, in interest) {
	dir := w.dirs[in.dir]
	if delete(dir.byName[in.name], s); len(dir.byName[in.name]) == 0 {
		delete(dir.byName, in.name)
	}
	if len(dir.byName) == 0 {
		delete(w.dirs, in.dir)
		_ = w.inotify.Remove(in.dir) // the kernel has done so already if it is gone
	}
}

func (m *Manager) listen(inotify *fsnotify.Watcher) {
	for open := true; open; {
		var event fsnotify.Event
		select {
		case event, open = <-inotify.Events:
			m.mu.Lock()
			m.watcher.stirFor(event)
			m.mu.Unlock()
		case _, open = <-inotify.Errors: // events were lost
			m.mu.Lock()
			for _, s := range m.services {
				if open {
					s.stir()
				}
			}
			m.mu.Unlock()
		}
	}
}

func (w *watcher) stirFor(event fsnotify.Event) {
	stir := func(services map[*service]bool) {
		for s := range services {
			s.stir()
		}
	}
	path := filepath.Clean(event.Name)
	if parent := w.dirs[filepath.Dir(path)]; parent != nil {
		stir(parent.byName[filepath.Base(path)])
		stir(parent.byName[everyName])
	}
	if dir := w.dirs[path]; dir != nil {
		if event.Has(fsnotify.Remove | fsnotify.Rename | fsnotify.Create) {
			dir.active = false // the path now names another directory, or none
		}
		for _, services := range dir.byName {
			stir(services)
		}
	}
}
