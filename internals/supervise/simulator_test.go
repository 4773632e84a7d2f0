package supervise

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

// simulatorSuite runs the real core in a fake world (world_test.go), and holds it to its invariants
// (invariants_test.go). Each run is a history, which has four parts:
//
//  1. The daemon boots with a random plan.
//  2. Random moves follow, such as requests, changes to the plan, and crashes (moves_test.go, deploys_test.go).
//  3. In most histories a calm comes next. The faults cease, and the daemon must recover with no help.
//  4. The daemon shuts down.
//
// The variable HISTORIES says how many histories to run, and SEED is the seed of the first. A failure prints the
// values that replay it, and the trace of a shortened history.
type simulatorSuite struct{}

var _ = Suite(&simulatorSuite{})

// history has a seed for the world, and a seed for each move. Each move draws from its own seed, so leaving one
// move out does not change which moves the others are.
type history struct {
	seed  uint64
	moves []uint64
}

func newHistory(seed uint64) history {
	random := rand.New(rand.NewPCG(seed, 1))
	h := history{seed, make([]uint64, 5+random.IntN(30))}
	for i := range h.moves {
		h.moves[i] = random.Uint64()
	}
	return h
}

// run plays the history, and returns the world at its end. broken describes the first invariant that failed or the
// first panic, and is "" if there was neither.
func (h history) run(traced bool) (w *world, broken string) {
	w = newWorld(h.seed, traced)
	defer func() {
		switch r := recover().(type) {
		case nil:
		case violation:
			broken = string(r)
		default:
			stack := make([]byte, 4096)
			broken = fmt.Sprintf("panic: %v\n%s", r, stack[:runtime.Stack(stack, false)])
		}
	}()
	// Every fourth history is one of deploys, and every sixteenth one of copies.
	boot, move := w.boot, w.move
	if h.seed%4 == 3 {
		boot, move = w.bootDeploy, w.deployMove
	} else if h.seed%16 == 1 {
		boot, move = w.bootCopies, w.copiesMove
	}
	boot()
	for _, seed := range h.moves {
		// A service's exit action may have ended the daemon.
		if w.closed {
			break
		}
		move(rand.New(rand.NewPCG(seed, 2)))
	}
	w.finish()
	return w, ""
}

// shrink drops each move without which the history still fails in the same way, so that its trace is short enough to
// read.
func (h history) shrink() history {
	_, failure := h.run(false)
	failure, _, _ = strings.Cut(failure, "\n")
	for i := len(h.moves) - 1; i >= 0; i-- {
		shorter := history{h.seed, slices.Delete(slices.Clone(h.moves), i, i+1)}
		if _, broken := shorter.run(false); strings.HasPrefix(broken, failure) {
			return shorter.shrink()
		}
	}
	return h
}

func numberFromEnv(c *C, name, fallback string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fallback), 10, 64)
	c.Assert(err, IsNil)
	return n
}

// runHistories plays the histories of count seeds on all cores, and stops soon after any of them fails. It returns
// the seeds that failed, and the number of histories that reached each situation.
func runHistories(first, count uint64) (failing []uint64, seen map[string]int) {
	seen = make(map[string]int)
	var mu sync.Mutex
	play := func(seed uint64) (anyHasFailed bool) {
		w, broken := newHistory(seed).run(false)
		mu.Lock()
		defer mu.Unlock()
		if broken != "" {
			failing = append(failing, seed)
		}
		for what, happened := range w.seen {
			if happened {
				seen[what]++
			}
		}
		return len(failing) > 0
	}

	// A worker takes whichever seed is next. A fixed share of the seeds would leave cores idle, as the seed's remainder
	// picks the kind of history, and some kinds take much longer than others.
	var taken atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for {
				index := taken.Add(1) - 1
				if index >= count {
					return
				}
				if anyHasFailed := play(first + index); anyHasFailed {
					return
				}
			}
		})
	}
	workers.Wait()
	return failing, seen
}

func (*simulatorSuite) TestRandomHistories(c *C) {
	first := numberFromEnv(c, "SEED", "0")
	count := numberFromEnv(c, "HISTORIES", strconv.Itoa(testutil.Rounds(1500)))
	failing, seen := runHistories(first, count)
	if len(failing) > 0 {
		seed := slices.Min(failing)
		w, broken := newHistory(seed).shrink().run(true)
		lastLines := w.trace[max(0, len(w.trace)-2000):]
		c.Fatalf("SEED=%d HISTORIES=1: %s\n%s", seed, broken, strings.Join(lastLines, "\n"))
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		c.Logf("%7d histories: %s", seen[what], what)
	}
	// If the moves no longer reached a situation, its rules would go untested and nobody would notice. A short run
	// may miss a situation by chance.
	for _, what := range situations {
		if count >= 1000 && seen[what] == 0 {
			c.Errorf("no history had %q", what)
		}
	}
}

func (*simulatorSuite) TestASeedReplaysExactly(c *C) {
	for seed := range uint64(30) {
		first, _ := newHistory(seed).run(true)
		second, _ := newHistory(seed).run(true)
		c.Assert(second.trace, DeepEquals, first.trace, Commentf("SEED=%d", seed))
	}
}
