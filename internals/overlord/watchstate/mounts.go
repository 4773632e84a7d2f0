package watchstate

import (
	"os"
	"path/filepath"
	"strings"
)

// This file notices mounts and unmounts, which change what a watched path leads to.

const mountTable = "/proc/self/mountinfo"

// followMounts schedules a reading of the sources (the env files and "watch" patterns of services) that a
// mount or an unmount concerns, until the table is closed. Mounting raises no inotify event, but it does
// wake those who poll the mount table.
func (m *Manager) followMounts(table *os.File, known map[string]string) {
	conn, err := table.SyscallConn()
	if err != nil {
		return
	}
	_ = conn.Read(func(uintptr) (done bool) {
		now := readMounts()
		m.mu.Lock()
		defer m.mu.Unlock()
		// A line that only one of the two tables has is a mount that has come or gone.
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

// debounceAt schedules a reading of the sources whose contents depend on a path, directly or through its
// directory.
func (m *Manager) debounceAt(path string) {
	for _, src := range m.sources {
		parent := src.interests[filepath.Dir(path)]
		coveredByParent := parent != nil && parent.covers(filepath.Base(path))
		if src.interests[path] != nil || coveredByParent {
			src.debounce()
		}
	}
}

// readMounts maps each line of the mount table to its mount point.
func readMounts() map[string]string {
	const mountPoint = 4
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	// If this fails, every mount seems to have gone, which only causes needless readings.
	text, _ := os.ReadFile(mountTable)
	mounts := make(map[string]string)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, " "); len(fields) > mountPoint {
			mounts[line] = unescape.Replace(fields[mountPoint])
		}
	}
	return mounts
}
