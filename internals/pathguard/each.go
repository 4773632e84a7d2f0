package pathguard

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// slowItem is how long Each waits for one item before it begins the next beside it.
	slowItem = 50 * time.Millisecond
	// maxSlowItems bounds the items that are under way at once.
	maxSlowItems = 64
)

// Each calls do with each item and its index, in order, and returns when all calls have.
// The calls come one at a time, unless one is slow: an item whose path hangs does not keep
// the later ones waiting for its timeout.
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
		for i := int(taken.Add(1)) - 1; i < len(items); i = int(taken.Add(1)) - 1 {
			helper := time.AfterFunc(slowItem, work)
			do(i, items[i])
			helper.Stop()
			unfinished.Done()
		}
	}
	work()
	unfinished.Wait()
}
