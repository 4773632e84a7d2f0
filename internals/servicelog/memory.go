package servicelog

import (
	"slices"
	"unsafe"
)

// FollowerWeight is about the most memory that Read holds for a follower whose
// emit has stalled: its queue, and the batch that it took from there.
const FollowerWeight = 2 * followerQueue

// BacklogWeight is about the most memory that Read would now hold for the
// entries that q begins with.
func (h *Hub) BacklogWeight(q Query) (size int) {
	const perChunk = 3 * int(unsafe.Sizeof(chunk{})) // it is listed, sorted and merged
	named := slices.Sorted(slices.Values(q.Services))
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.services {
		if _, isNamed := slices.BinarySearch(named, name); q.N == 0 || len(named) > 0 && !isNamed {
			continue
		}
		marks := s.ring.marks
		if q.depth() > 0 {
			marks = marks[max(0, len(marks)-q.N):] // each has a line at least
		}
		for _, m := range marks {
			size += int(m.size) + perChunk
		}
		for _, c := range s.live {
			size += len(c.line.text)
		}
	}
	return size
}
