package servicelog

import (
	"bytes"
	"iter"
)

const (
	ringSize = 100 << 10
	// maxMarks is more lines than fit in ringSize with a prefix on each.
	maxMarks = 4096
)

// ring keeps the newest whole lines of a service. It grows as it fills.
type ring struct {
	data       []byte // offset i is at data[i%ringSize]
	start, end int64  // the offsets of what is kept
	marks      []mark // together they cover start to end
}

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
	if len(r.marks) == maxMarks {
		r.drop(int64(r.marks[0].size))
	}
	if excess := r.end - r.start + int64(len(lines)) - ringSize; excess > 0 {
		r.drop(r.nextLine(r.start+excess-1) - r.start)
	}
	if need := int(min(r.end+int64(len(lines)), ringSize)); need > len(r.data) {
		grown := make([]byte, min(max(need, 2*len(r.data)), ringSize))
		copy(grown, r.data)
		r.data = grown
	}
	n := copy(r.data[r.end%ringSize:], lines)
	copy(r.data, lines[n:])
	r.end += int64(len(lines))
	m.size = int32(len(lines))
	r.marks = append(r.marks, m)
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
	i, size := int(from%ringSize), int(to-from)
	if i+size <= ringSize {
		return span{r.data[i : i+size]}
	}
	return span{r.data[i:], r.data[:i+size-ringSize]}
}

// backward yields each run of lines, newest first.
func (r *ring) backward() iter.Seq2[mark, span] {
	return func(yield func(mark, span) bool) {
		end := r.end
		for i := len(r.marks) - 1; i >= 0; i-- {
			start := end - int64(r.marks[i].size)
			if !yield(r.marks[i], r.span(start, end)) {
				return
			}
			end = start
		}
	}
}
