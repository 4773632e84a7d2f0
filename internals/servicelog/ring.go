package servicelog

import (
	"bytes"
	"cmp"
	"sort"
	"strings"
)

const (
	// ringSize is how many bytes a ring keeps by default. Any single run of lines fits in that
	// size.
	ringSize = 100 << 10
	// bytesPerMark bounds the number of marks: a ring keeps one mark for each bytesPerMark of its
	// capacity. Any line takes more than this once it has its time and service as a prefix.
	bytesPerMark = 25
)

// ring keeps the newest whole lines of a service. It allocates memory only as it fills.
//
// A run is the lines that arrived together, in one read of a pipe. Each run has a mark, and the
// run's number is the position of that mark in marks.
type ring struct {
	// limit is how many bytes to keep, or 0 for ringSize.
	limit int64
	text  deque[byte]
	// marks describes each run in text, oldest first.
	marks deque[mark]
	// oldestIsCut is true if the oldest run has lost its first lines.
	oldestIsCut bool
}

// mark describes a run.
type mark struct {
	// time is when the run arrived, in Unix nanoseconds.
	time int64
	// seqAndTag holds the results of seq and tag. They share a word because a field for the tag
	// would make the marks of every service a third larger. The bits that remain for seq last a
	// thousand years at a million runs a second.
	seqAndTag uint64
	// end is the position in the ring's text just after the run's last newline.
	end int64
}

// seq places the run among the output of all services, in the order in which the Hub passed that
// output on to its followers.
func (m mark) seq() uint64 { return m.seqAndTag >> tagBits }

// tag says which copy of the service wrote the run.
func (m mark) tag() replicaTag { return replicaTag(m.seqAndTag & (1<<tagBits - 1)) }

// add appends a run. The lines must end in a newline, and must fit in ringSize.
func (r *ring) add(time int64, seq uint64, tag replicaTag, lines []byte) {
	capacity := max(r.limit, ringSize)
	if r.marks.len() >= capacity/bytesPerMark {
		r.dropBefore(r.marks.at(r.marks.start).end)
	}
	r.trim(capacity - int64(len(lines)))
	r.text.push(lines...)
	r.marks.push(mark{time, seq<<tagBits | uint64(tag), r.text.end})
	if r.limit > 0 && r.limit < capacity {
		// Trim to the small limit, but keep the newest line however long it is.
		newestLine := len(lines) - 1 - bytes.LastIndexByte(lines[:len(lines)-1], '\n')
		r.trim(max(r.limit, int64(newestLine)))
	}
}

// trim drops the oldest lines until no more than size is left.
func (r *ring) trim(size int64) {
	if r.text.len() > size {
		r.dropBefore(r.nextLine(r.text.end - size - 1))
	}
}

// resize sets a new limit, and drops the oldest lines that no longer fit.
func (r *ring) resize(limit int64) {
	if limit != r.limit {
		r.limit = limit
		r.shrink(cmp.Or(limit, ringSize))
	}
}

// shrink is like trim, but also frees the memory of the dropped lines.
func (r *ring) shrink(size int64) {
	r.trim(size)
	r.text.shrink()
	r.marks.shrink()
}

// nextLine returns the position after the first newline at or past a position.
func (r *ring) nextLine(position int64) int64 {
	for part := range r.text.parts(position, r.text.end) {
		if i := bytes.IndexByte(part, '\n'); i >= 0 {
			return position + int64(i) + 1
		}
		position += int64(len(part))
	}
	return position
}

// dropBefore forgets the text before a position, and the runs that end there or earlier.
func (r *ring) dropBefore(position int64) {
	r.text.dropBefore(position)
	r.oldestIsCut = true
	for r.marks.len() > 0 {
		end := r.marks.at(r.marks.start).end
		if end > position {
			return
		}
		r.oldestIsCut = end < position
		r.marks.dropBefore(r.marks.start + 1)
	}
}

// firstAfter returns the number of the first run that was passed on after seq.
func (r *ring) firstAfter(seq uint64) int64 {
	isLater := func(i int) bool { return r.marks.at(r.marks.start+int64(i)).seq() > seq }
	return r.marks.start + int64(sort.Search(int(r.marks.len()), isLater))
}

// lines returns a copy of what is left of a run.
func (r *ring) lines(run int64) string {
	from := r.text.start
	if run > r.marks.start {
		from = r.marks.at(run - 1).end
	}
	return copyText(&r.text, from, r.marks.at(run).end)
}

func copyText(text *deque[byte], from, to int64) string {
	var copied strings.Builder
	copied.Grow(int(to - from))
	for part := range text.parts(from, to) {
		copied.Write(part)
	}
	return copied.String()
}
