package state

import (
	"os"

	"github.com/pebble/pebble/client"
)

// The most notices that are kept of a type. Those of changes go with their changes.
const (
	maxCustomNotices = 10000
	maxWarnings      = 1000
	// maxUnprivilegedBytes bounds the keys and data of all users but root and the daemon's own.
	maxUnprivilegedBytes = 8 << 20
)

// unprivilegedBytes is what a notice counts toward maxUnprivilegedBytes.
func (n *notice) unprivilegedBytes() int {
	if n.UserID == nil || *n.UserID == 0 || *n.UserID == ownUID {
		return 0
	}
	return len(n.Key) + len(n.data)
}

var ownUID = uint32(os.Getuid())

// makeRoom drops one notice if a type is full.
func (s *State) makeRoom(kind client.NoticeType) {
	count := s.noticeCounts[kind]
	customFull := kind == client.NoticeCustom && count >= maxCustomNotices
	warningsFull := kind == client.NoticeWarning && count >= maxWarnings
	if customFull || warningsFull {
		s.dropFromLargestOwner(func(n *notice) int {
			if n.Type == kind {
				return 1
			}
			return 0
		})
	}
}

// dropFromLargestOwner drops the oldest notice of the user who has the most by some
// measure, so that one user's flood cannot displace another's notices.
func (s *State) dropFromLargestOwner(measure func(*notice) int) {
	totals, oldest := make(map[owner]int), make(map[owner]*notice)
	var largest owner
	for key, n := range s.notices {
		amount := measure(n)
		if amount == 0 {
			continue
		}
		totals[key.owner] += amount
		if totals[key.owner] > totals[largest] {
			largest = key.owner
		}
		if old := oldest[key.owner]; old == nil || n.LastOccurred.Before(old.LastOccurred) {
			oldest[key.owner] = n
		}
	}
	s.dropNotice(oldest[largest])
}
