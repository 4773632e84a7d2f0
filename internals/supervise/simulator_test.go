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
	"testing"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

// simulatorSuite runs random histories against a fake world (world_test.go), and
// holds the core to its invariants (invariants_test.go). HISTORIES says how many,
// and SEED which is the first.
type simulatorSuite struct{}

var _ = Suite(&simulatorSuite{})

// history is a seed for the world, and one for each thing that is done to it.
// Leaving some of those out gives a shorter history.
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

// run returns the world after the history, and the invariant that it broke, if any.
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
	// Every fourth history is one of deploys.
	boot, move := w.boot, w.move
	if h.seed%4 == 3 {
		boot, move = w.bootDeploy, w.deployMove
	}
	boot()
	for _, seed := range h.moves {
		if w.closed {
			break // a service has ended the daemon
		}
		move(rand.New(rand.NewPCG(seed, 2)))
	}
	w.finish()
	return w, ""
}

// shrink drops each move that the failure does not need.
func (h history) shrink() history {
	for i := len(h.moves) - 1; i >= 0; i-- {
		shorter := history{h.seed, slices.Delete(slices.Clone(h.moves), i, i+1)}
		if _, broken := shorter.run(false); broken != "" {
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

func (*simulatorSuite) TestRandomHistories(c *C) {
	first, count := numberFromEnv(c, "SEED", "0"), numberFromEnv(c, "HISTORIES", strconv.Itoa(testutil.Rounds(1500)))
	var (
		mu      sync.Mutex
		failing []uint64
		seen    = make(map[string]int)
		workers sync.WaitGroup
	)
	stride := uint64(runtime.GOMAXPROCS(0))
	for offset := range stride {
		workers.Go(func() {
			for seed, failed := first+offset, false; seed < first+count && !failed; seed += stride {
				w, broken := newHistory(seed).run(false)
				mu.Lock()
				if broken != "" {
					failing = append(failing, seed)
				}
				for what, happened := range w.seen {
					if happened {
						seen[what]++
					}
				}
				failed = len(failing) > 0
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if len(failing) > 0 {
		w, broken := newHistory(slices.Min(failing)).shrink().run(true)
		c.Fatalf(
			"SEED=%d HISTORIES=1: %s\n%s",
			slices.Min(failing),
			broken,
			strings.Join(w.trace[max(0, len(w.trace)-2000):], "\n"),
		)
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		c.Logf("%7d histories: %s", seen[what], what)
	}
	// A generator that no longer reaches a rule would leave it untested in silence.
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
