// Bench measures a pebble binary from outside. It compares the figures with those of upstream's binary
// (the peer) if $PEER names one, and with runit if $RUNSVDIR names that program. Lower is better for
// every figure but the requests a second of the "proxy" case. That case needs wrk on the PATH, and also
// measures the programs that $HAPROXY and $KAMAL_PROXY name.
//
//	bench BINARY [CASE...]
//
// Scratch files go under $TMPDIR, which should be on a real disk.
package main

import (
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// figure is one measurement, named with its unit.
type figure struct {
	name  string
	value float64
}

// benchCase is one benchmark. Its measure function runs once in each round, and the median of each
// figure is shown.
type benchCase struct {
	name    string
	rounds  int
	measure func(*subject) []figure
	// alone is true if the case is not run on the peer.
	alone bool
	// runit gives the same figures for runit, in the cases that it can run.
	runit func(*subject) []figure
	// canRun, if it is set, says what the case must leave out, and reports whether anything is left to measure.
	canRun func() bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: bench BINARY [CASE...]")
	}
	if os.Args[1] == serveFlag {
		serve(os.Args[2])
		return
	}
	if os.Args[1] == servePagesFlag {
		servePages(os.Args[2])
		return
	}
	ours := os.Args[1]
	chosen := os.Args[2:]
	peer := os.Getenv("PEER")
	runit := os.Getenv("RUNSVDIR")
	if peer == "" {
		fmt.Println("PEER is not set, so upstream is skipped.")
	}
	if runit == "" {
		fmt.Println("RUNSVDIR is not set, so runit is skipped.")
	}
	const row = "%-18s %-34s %10s %s %s\n"
	fmt.Printf(row, "case", "figure", "ours",
		fmt.Sprintf(peerColumns, "peer", "ratio"), fmt.Sprintf(peerColumns, "runit", "ratio"))
	for _, bc := range cases {
		if len(chosen) > 0 && !slices.Contains(chosen, bc.name) {
			continue
		}
		if bc.canRun != nil && !bc.canRun() {
			continue
		}
		var ourRuns, peerRuns, runitRuns [][]figure
		// The binaries take turns, so that noise on the machine affects them alike.
		for range bc.rounds {
			ourRuns = append(ourRuns, run(bc.measure, ours, false))
			if peer != "" && !bc.alone {
				peerRuns = append(peerRuns, run(bc.measure, peer, true))
			}
			if runit != "" && bc.runit != nil {
				runitRuns = append(runitRuns, run(bc.runit, runit, true))
			}
		}
		for i, f := range ourRuns[0] {
			value := medianAt(ourRuns, i)
			fmt.Printf(row, bc.name, f.name, show(value), compare(value, peerRuns, i), compare(value, runitRuns, i))
		}
	}
}

const peerColumns = "%10s %7s"

// compare shows figure i of a peer's runs, and our ratio to it.
func compare(ours float64, runs [][]figure, i int) string {
	theirs, ratio := "-", "-"
	if len(runs) > 0 {
		value := medianAt(runs, i)
		theirs = show(value)
		if value > 0 {
			ratio = fmt.Sprintf("%.3f", ours/value)
		}
	}
	return fmt.Sprintf(peerColumns, theirs, ratio)
}

func run(measure func(*subject) []figure, binary string, isPeer bool) []figure {
	s := newSubject(must(filepath.Abs(binary)), isPeer)
	defer s.close()
	return measure(s)
}

func medianAt(runs [][]figure, i int) float64 {
	return medianOf(len(runs), func(run int) float64 { return runs[run][i].value })
}

func medianOf(n int, sample func(int) float64) float64 {
	samples := make([]float64, n)
	for i := range samples {
		samples[i] = sample(i)
	}
	slices.Sort(samples)
	return samples[n/2]
}

func show(value float64) string {
	if value >= 100 || value == math.Trunc(value) {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// check panics on an error. It does not exit, so that deferred calls still stop the daemon.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
