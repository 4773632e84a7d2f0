package watchstate

import (
	"os"
	"path/filepath"
	"strings"
)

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
