package watchstate

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/pebble/pebble/internals/safepath"
	"golang.org/x/sys/unix"
)

// This file watches paths with inotify. Each watch belongs to one or more sources, where a source is an env
// file or a pattern of "watch" that some services name.

// The events that we ask inotify for, chosen for each watch. We do not use the fsnotify library because it
// has one mask for all watches: a busy log beside a watched file, or in any directory above it, would wake us.
const (
	moveEvents  = unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	entryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB
)

// interest describes the events, at one file or directory, that could change the result of a reading.
type interest struct {
	path   string
	events uint32
	// names and patterns select the entries of a directory whose events matter.
	names, patterns map[string]bool
}

func newInterest(path string) *interest {
	return &interest{path: path, events: moveEvents, names: map[string]bool{}, patterns: map[string]bool{}}
}

func (in *interest) equal(other *interest) bool {
	if other == nil || in.events != other.events {
		return false
	}
	return maps.Equal(in.names, other.names) && maps.Equal(in.patterns, other.patterns)
}

func (in *interest) absorb(other *interest) {
	in.events |= other.events
	maps.Copy(in.names, other.names)
	maps.Copy(in.patterns, other.patterns)
}

// covers reports whether an event about the named entry matters. An event with no name is about the watched
// path itself, and always matters.
func (in *interest) covers(name string) bool {
	for pattern := range in.patterns {
		if ok, _ := filepath.Match(pattern, name); ok {
			return true
		}
	}
	return name == "" || in.names[name]
}

// watcher maps inotify's events to the sources that they concern. A watch is on an inode, and a path may come
// to lead to another inode, so the watches are set again after each reading. Manager.mu guards the watcher.
type watcher struct {
	// open is inotify_init1(2), which tests replace.
	open func(flags int) (fd int, err error)
	fd   int
	// inotify is nil until it is first needed, and for as long as the kernel refuses it.
	inotify *os.File
	// mounts is the mount table. It is opened with inotify, and stays nil if there is no /proc.
	mounts *os.File

	// byWatch has, for each watch descriptor, the interest of each source that uses the watch.
	byWatch map[int]map[*source]*interest
}

// start opens inotify and begins to read its events, unless that has been done already.
func (w *watcher) start(m *Manager) (err error) {
	if w.inotify != nil {
		return nil
	}
	w.fd, err = w.open(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	w.inotify = os.NewFile(uintptr(w.fd), "inotify")
	w.byWatch = make(map[int]map[*source]*interest)
	go m.listen(w.inotify)
	if table, err := os.Open(mountTable); err == nil {
		w.mounts = table
		go m.followMounts(table, readMounts())
	}
	return nil
}

// set replaces a source's watches with those for the given interests. mayHaveMissed is true if an interest is
// new or its path has gone, so that a change since the reading may have raised no event. err is set if an
// interest cannot be watched.
func (w *watcher) set(s *source, interests map[string]*interest) (mayHaveMissed bool, err error) {
	if w.inotify == nil {
		return false, nil
	}
	old := s.watches
	s.watches = make(map[int]*interest)
	for _, path := range slices.Sorted(maps.Keys(interests)) {
		addErr := w.add(s, interests[path])
		switch {
		case addErr == nil:
		case safepath.IsMissing(addErr):
			mayHaveMissed = true
		case errors.Is(addErr, fs.ErrPermission) && interests[path].events&entryEvents == 0:
			// This is a file that we may not read, or a directory that we only pass through. Neither calls for polling.
		default:
			err = addErr
		}
	}
	for watch, in := range s.watches {
		mayHaveMissed = mayHaveMissed || !in.equal(old[watch])
		delete(old, watch)
	}
	for watch := range old {
		delete(w.byWatch[watch], s)
		if len(w.byWatch[watch]) == 0 {
			delete(w.byWatch, watch)
			// This fails only if the file is gone, in which case the kernel has removed the watch already.
			_, _ = unix.InotifyRmWatch(w.fd, uint32(watch))
		}
	}
	return mayHaveMissed, err
}

// add watches one interest for a source.
func (w *watcher) add(s *source, in *interest) error {
	watch, err := unix.InotifyAddWatch(w.fd, in.path, in.events|unix.IN_MASK_ADD)
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("the limit on watches, fs.inotify.max_user_watches, is reached")
	} else if err != nil {
		return &fs.PathError{Op: "watch", Path: in.path, Err: err}
	}
	if w.byWatch[watch] == nil {
		w.byWatch[watch] = make(map[*source]*interest)
	}
	if same := s.watches[watch]; same != nil {
		// Two of the source's paths lead to one inode, and so share a watch.
		in.absorb(same)
	}
	s.watches[watch] = in
	w.byWatch[watch][s] = in
	return nil
}

// listen reads inotify's events and schedules readings, until inotify is closed.
func (m *Manager) listen(inotify *os.File) {
	buffer := make([]byte, 4096)
	for {
		size, err := inotify.Read(buffer)
		if err != nil {
			// Manager.Close has closed the file.
			return
		}
		m.mu.Lock()
		for rest := buffer[:size]; len(rest) > 0 && !m.closed; {
			// An inotify_event is four 32-bit fields (wd, mask, cookie and len), and then len bytes of name.
			word := binary.NativeEndian.Uint32
			end := unix.SizeofInotifyEvent + word(rest[12:])
			name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])
			m.debounceFor(int(word(rest)), word(rest[4:]), name)
			rest = rest[end:]
		}
		m.mu.Unlock()
	}
}

// debounceFor schedules a reading of the sources that an event concerns. If the kernel's queue has
// overflowed, that is all of them.
func (m *Manager) debounceFor(watch int, events uint32, name string) {
	if events&unix.IN_Q_OVERFLOW != 0 {
		for _, s := range m.sources {
			s.debounce()
		}
		return
	}
	for s, in := range m.watcher.byWatch[watch] {
		if !in.covers(name) {
			continue
		}
		s.debounce()
		// A file or directory that has just appeared may still be being filled. Watch it at once, so that
		// those writes count as part of this burst.
		appeared := events&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0
		writesAreUnwatched := events&unix.IN_ISDIR != 0 || in.events&writeEvents == 0
		if appeared && writesAreUnwatched {
			arrival := newInterest(filepath.Join(in.path, name))
			arrival.events = writeEvents | entryEvents
			arrival.patterns[everyName] = true
			// If this fails, the next reading tries again.
			_ = m.watcher.add(s, arrival)
		}
	}
}
