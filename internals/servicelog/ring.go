package servicelog

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
)

const (
	// ringSize is what a ring keeps by default. Any one run of lines fits in it.
	ringSize = 100 << 10
	// bytesPerMark bounds the marks: it is less than any line takes with a prefix.
	bytesPerMark = 25
)

// ring keeps the newest whole lines of a service. It grows as it fills.
type ring struct {
	limit      int64  // how much to keep; 0 for ringSize
	data       []byte // offset i is at data[i%capacity]
	start, end int64  // the offsets of what is kept
	marks      []mark // together they cover start to end
}

func (r *ring) capacity() int64 { return max(r.limit, ringSize) }

// mark describes a run of lines that arrived together.
type mark struct {
	time    int64 // Unix nanoseconds
	seq     uint64
	capture uint32
	size    int32
}

// span is text in a ring, in two parts as it may wrap.
type span [2][]byte

func (s span) String() string { return string(s[0]) + string(s[1]) }

// add appends lines, which end in a newline and fit in ringSize.
func (r *ring) add(m mark, lines []byte) {
	capacity := r.capacity()
	if int64(len(r.marks)) >= capacity/bytesPerMark {
		r.drop(int64(r.marks[0].size))
	}
	r.trim(capacity - int64(len(lines)))
	if need := min(r.end+int64(len(lines)), capacity); need > int64(len(r.data)) {
		grown := make([]byte, min(max(need, 2*int64(len(r.data))), capacity))
		copy(grown, r.data)
		r.data = grown
	}
	n := copy(r.data[r.end%capacity:], lines)
	copy(r.data, lines[n:])
	r.end += int64(len(lines))
	m.size = int32(len(lines))
	r.marks = append(r.marks, m)
	if r.limit > 0 && r.limit < capacity { // the newest line stays, however long
		r.trim(max(r.limit, int64(len(lines)-1-bytes.LastIndexByte(lines[:len(lines)-1], '\n'))))
	}
}

// trim drops the oldest lines until no more than size is left.
func (r *ring) trim(size int64) {
	if excess := r.end - r.start - size; excess > 0 {
		r.drop(r.nextLine(r.start+excess-1) - r.start)
	}
}

// resize keeps as much as the new limit allows.
func (r *ring) resize(limit int64) {
	if limit == r.limit {
		return
	}
	r.trim(cmp.Or(limit, ringSize))
	kept := r.span(r.start, r.end)
	*r = ring{limit: limit, data: append(bytes.Clone(kept[0]), kept[1]...), end: r.end - r.start, marks: slices.Clone(r.marks)}
}

// nextLine returns the offset after the first newline at or past offset.
func (r *ring) nextLine(offset int64) int64 {
	s := r.span(offset, r.end)
	i := bytes.IndexByte(s[0], '\n')
	if i < 0 {
		i = len(s[0]) + bytes.IndexByte(s[1], '\n')
	}
	return offset + int64(i) + 1
}

// drop forgets the oldest n bytes.
func (r *ring) drop(n int64) {
	r.start += n
	for n > 0 {
		first := &r.marks[0]
		if int64(first.size) > n {
			first.size -= int32(n)
			return
		}
		n -= int64(first.size)
		r.marks = r.marks[1:]
	}
}

func (r *ring) span(from, to int64) span {
	capacity := r.capacity()
	i, size := from%capacity, to-from
	if i+size <= capacity {
		return span{r.data[i : i+size]}
	}
	return span{r.data[i:], r.data[:i+size-capacity]}
}

// backward yields each run of lines, newest first.
func (r *ring) backward() iter.Seq2[mark, span] {
	return func(yield func(mark, span) bool) {
		end := r.end
		for _, m := range slices.Backward(r.marks) {
			start := end - int64(m.size)
			if !yield(m, r.span(start, end)) {
				return
			}
			end = start
		}
	}
}
