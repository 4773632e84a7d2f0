package servicelog

import (
	"cmp"
	"container/heap"
)

// direction is the way in which a merge goes through time. Its value is the step from the number of
// one piece of output to that of the next.
type direction int64

const (
	oldestFirst direction = 1
	newestFirst direction = -1
)

// merge interleaves the backlogs, or past output, of several services by time. A backlog consists
// of numbered items, each of which is the lines from one read of a pipe, or an unfinished line. The
// items of each backlog keep their own order, even if the clock was set back. A merge is a heap
// that holds the next item of each backlog. The caller of next must hold the mu of the Hub that
// stores the output.
type merge struct {
	direction direction
	heads     []head
}

// head is the next item of a backlog.
type head struct {
	backlog    *backlog
	item, time int64
}

func newMerge(backlogs []*backlog, d direction) *merge {
	m := &merge{direction: d}
	for _, b := range backlogs {
		if item := b.begin(d); b.has(item) {
			m.heads = append(m.heads, head{b, item, b.time(item)})
		}
	}
	heap.Init(m)
	return m
}

// next returns the next item. The merge must not be empty.
func (m *merge) next() head {
	top := &m.heads[0]
	next := *top
	top.item += int64(m.direction)
	if b := top.backlog; b.has(top.item) {
		top.time = b.time(top.item)
		heap.Fix(m, 0)
	} else {
		heap.Pop(m)
	}
	return next
}

func (m *merge) Len() int      { return len(m.heads) }
func (m *merge) Swap(i, j int) { m.heads[i], m.heads[j] = m.heads[j], m.heads[i] }
func (m *merge) Push(h any)    { m.heads = append(m.heads, h.(head)) }

func (m *merge) Pop() any {
	last := m.heads[len(m.heads)-1]
	m.heads = m.heads[:len(m.heads)-1]
	return last
}

func (m *merge) Less(i, j int) bool {
	a, b := m.heads[i], m.heads[j]
	order := cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.backlog.service.name, b.backlog.service.name))
	return order*int(m.direction) < 0
}
