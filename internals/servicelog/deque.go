package servicelog

import (
	"iter"
	"slices"
	"unsafe"
)

const pageBytes = 4 << 10

// deque is a queue that is kept in small pages, so that growing the queue never copies it. Each
// item has a position, which does not change for as long as the item is queued. So a reader can
// note a position, and come back for the item later.
type deque[T any] struct {
	// start is the position of the oldest item, and end is the position of the next item to be
	// pushed.
	start, end int64
	// pages[0] holds the position start. Any pages after the one that holds end are empty, and are
	// kept for reuse.
	pages [][]T
}

func (d *deque[T]) pageLen() int64 { return pageBytes / int64(unsafe.Sizeof(*new(T))) }

func (d *deque[T]) len() int64 { return d.end - d.start }

// locate returns the index in pages of a position, and its offset in that page.
func (d *deque[T]) locate(position int64) (page, offset int64) {
	return position/d.pageLen() - d.start/d.pageLen(), position % d.pageLen()
}

func (d *deque[T]) at(position int64) T {
	page, offset := d.locate(position)
	return d.pages[page][offset]
}

func (d *deque[T]) push(items ...T) {
	for len(items) > 0 {
		page, offset := d.locate(d.end)
		if page == int64(len(d.pages)) {
			// The first page grows as it fills, as many services write only a line or two.
			d.pages = append(d.pages, make([]T, 0, min(d.end, d.pageLen())))
		}
		n := min(int64(len(items)), d.pageLen()-offset)
		d.pages[page] = append(d.pages[page], items[:n]...)
		d.end += n
		items = items[n:]
	}
}

// dropBefore forgets the items before a position. It keeps their pages for reuse, so that a full
// queue makes no garbage.
func (d *deque[T]) dropBefore(position int64) {
	if position <= d.start {
		return
	}
	emptied, _ := d.locate(position)
	for range emptied {
		d.pages = append(d.pages[1:], d.pages[0][:0])
	}
	d.start = position
}

// shrink frees the pages that are not in use.
func (d *deque[T]) shrink() {
	last, _ := d.locate(d.end)
	d.pages = slices.Clone(d.pages[:min(last+1, int64(len(d.pages)))])
}

// parts yields the items between two positions, a page at a time.
func (d *deque[T]) parts(from, to int64) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for from < to {
			page, offset := d.locate(from)
			n := min(to-from, d.pageLen()-offset)
			if !yield(d.pages[page][offset : offset+n]) {
				return
			}
			from += n
		}
	}
}
