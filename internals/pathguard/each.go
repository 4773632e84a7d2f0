package pathguard

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// slowItem is how long Each waits for one item before it starts the next item concurrently.
	slowItem = 50 * time.Millisecond
	// maxSlowItems bounds the items that are under way at once.
	maxSlowItems = 64
)

// Each calls do with each item and its index, in order, and returns when all the calls have
// returned. The calls run one at a time unless a call is slow. So an item whose path hangs does not
// make the later items wait for its timeout, and do must be safe for concurrent use.
func Each[T any](items []T, do func(i int, item T)) {
	var taken, workers atomic.Int64
	var unfinished sync.WaitGroup
	unfinished.Add(len(items))

	var work func()
	work = func() {
		defer workers.Add(-1)
		if workers.Add(1) > maxSlowItems {
			return
		}
		for {
			i := int(taken.Add(1)) - 1
			if i >= len(items) {
				return
			}
			// If this item is slow, the timer starts another worker on the remaining items.
			helper := time.AfterFunc(slowItem, work)
			do(i, items[i])
			helper.Stop()
			unfinished.Done()
		}
	}
	work()
	unfinished.Wait()
}
