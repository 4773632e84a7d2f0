package supervise

import "container/heap"

const queueCount = 5

// queue is a priority queue that holds a service at most once.
type queue struct {
	// slot is the index in a service's positions that holds its place in this queue.
	slot   int
	before func(a, b *service) bool
	items  []*service
}

func (q *queue) add(s *service) {
	if s.positions[q.slot] == 0 {
		heap.Push(q, s)
	}
}

func (q *queue) remove(s *service) {
	if position := s.positions[q.slot]; position != 0 {
		heap.Remove(q, int(position-1))
	}
}

func (q *queue) first() *service { return q.items[0] }
func (q *queue) take() *service  { return heap.Pop(q).(*service) }

// The remaining methods implement heap.Interface.

func (q *queue) Len() int           { return len(q.items) }
func (q *queue) Less(i, j int) bool { return q.before(q.items[i], q.items[j]) }

func (q *queue) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	q.items[i].positions[q.slot] = int32(i + 1)
	q.items[j].positions[q.slot] = int32(j + 1)
}

func (q *queue) Push(item any) {
	s := item.(*service)
	q.items = append(q.items, s)
	s.positions[q.slot] = int32(len(q.items))
}

func (q *queue) Pop() any {
	last := len(q.items) - 1
	s := q.items[last]
	q.items[last] = nil
	q.items = q.items[:last]
	s.positions[q.slot] = 0
	return s
}
