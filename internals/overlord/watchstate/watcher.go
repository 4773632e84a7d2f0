package watchstate

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// What we ask of inotify. fsnotify has one mask for every watch, under which a
// busy log beside a watched file, or in any directory above it, would wake us.
const (
	moveEvents  = unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE
	entryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB
)

// interest is what could change a reading, at one file or directory.
type interest struct {
	path   string
	events uint32
	// The entries of a directory that matter, by name and by pattern.
	names, patterns map[string]bool
}

func newInterest(path string) *interest {
	return &interest{path: path, events: moveEvents, names: map[string]bool{}, patterns: map[string]bool{}}
}

func (in *interest) equal(other *interest) bool {
	return other != nil && in.events == other.events && maps.Equal(in.names, other.names) && maps.Equal(in.patterns, other.patterns)
}

func (in *interest) absorb(other *interest) {
	in.events |= other.events
	maps.Copy(in.names, other.names)
	maps.Copy(in.patterns, other.patterns)
}

// covers reports whether an event matters. One with no name is about the path itself.
func (in *interest) covers(name string) bool {
	for pattern := range in.patterns {
		if ok, _ := filepath.Match(pattern, name); ok {
			return true
		}
	}
	return name == "" || in.names[name]
}

// watcher maps inotify's events to the sources that they concern. A watch is on
// an inode, so each reading asks anew what its paths lead to. The manager's lock
// guards it.
type watcher struct {
	open    func(flags int) (fd int, err error)
	fd      int
	inotify *os.File // nil until first needed, and while refused
	mounts  *os.File // nil too where there is no /proc

	byWatch map[int]map[*source]*interest
}

// start opens inotify on first need.
func (w *watcher) start(m *Manager) (err error) {
	if w.inotify != nil {
		return nil
	}
	if w.fd, err = w.open(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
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

// set replaces a source's interests. It reports whether any of them could
// have changed unseen, and an error if one cannot be watched.
func (w *watcher) set(s *source, interests map[string]*interest) (unseen bool, err error) {
	if w.inotify == nil {
		return false, nil
	}
	old := s.watches
	s.watches = make(map[int]*interest)
	for _, path := range slices.Sorted(maps.Keys(interests)) {
		switch addErr := w.add(s, interests[path]); {
		case addErr == nil:
		case isMissing(addErr):
			unseen = true
		case errors.Is(addErr, fs.ErrPermission) && interests[path].events&entryEvents == 0:
			// A file that we may not read, or a directory that we only pass through.
		default:
			err = addErr
		}
	}
	for watch, in := range s.watches {
		unseen = unseen || !in.equal(old[watch])
		delete(old, watch)
	}
	for watch := range old {
		delete(w.byWatch[watch], s)
		if len(w.byWatch[watch]) == 0 {
			delete(w.byWatch, watch)
			_, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) // the kernel has done so already if it is gone
		}
	}
	return unseen, err
}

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
	if same := s.watches[watch]; same != nil { // two paths to one inode
		in.absorb(same)
	}
	s.watches[watch] = in
	w.byWatch[watch][s] = in
	return nil
}

func (m *Manager) listen(inotify *os.File) {
	buffer := make([]byte, 4096)
	for {
		size, err := inotify.Read(buffer)
		if err != nil {
			return // it is closed
		}
		m.mu.Lock()
		for rest := buffer[:size]; len(rest) > 0 && !m.closed; {
			// The fields of an inotify_event: wd, mask, cookie, len and name.
			word := binary.NativeEndian.Uint32
			end := unix.SizeofInotifyEvent + word(rest[12:])
			m.debounceFor(int(word(rest)), word(rest[4:]), unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]))
			rest = rest[end:]
		}
		m.mu.Unlock()
	}
}

// debounceFor has the sources that an event concerns read again.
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
		// What has just appeared may still be being filled, which is part of this burst.
		if events&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0 && (events&unix.IN_ISDIR != 0 || in.events&writeEvents == 0) {
			arrival := newInterest(filepath.Join(in.path, name))
			arrival.events = writeEvents | entryEvents
			arrival.patterns[everyName] = true
			_ = m.watcher.add(s, arrival) // the next reading tries again
		}
	}
}

const mountTable = "/proc/self/mountinfo"

// followMounts schedules a reading of the sources that a mount or an unmount concerns, until the
// table is closed. Neither raises an inotify event, but each wakes the table's readers.
func (m *Manager) followMounts(table *os.File, known map[string]string) {
	conn, err := table.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(uintptr) (done bool) {
		now := readMounts()
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, pair := range [][2]map[string]string{{known, now}, {now, known}} {
			for line, point := range pair[0] {
				if pair[1][line] == "" && !m.closed {
					m.debounceAt(point)
				}
			}
		}
		known = now
		return false
	})
}

func (m *Manager) debounceAt(path string) {
	for _, src := range m.sources {
		if parent := src.interests[filepath.Dir(path)]; src.interests[path] != nil || parent != nil && parent.covers(filepath.Base(path)) {
			src.debounce()
		}
	}
}

// readMounts maps each line of the table to its mount point.
func readMounts() map[string]string {
	const mountPoint = 4
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	text, _ := os.ReadFile(mountTable) // an empty table only has every source read again
	mounts := make(map[string]string)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, " "); len(fields) > mountPoint {
			mounts[line] = unescape.Replace(fields[mountPoint])
		}
	}
	return mounts
}
