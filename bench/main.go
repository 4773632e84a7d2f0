// Bench measures a pebble binary from outside, beside another if $PEER names
// one. Lower is better for every figure.
//
//	bench BINARY [CASE...]
//
// Scratch files go under $TMPDIR, which should be on a real disk.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
)

// figure is one measurement, named with its unit.
type figure struct {
	name  string
	value float64
}

// benchCase measures one binary once.
type benchCase struct {
	name    string
	rounds  int
	measure func(*subject) []figure
	// alone leaves the peer out.
	alone bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: bench BINARY [CASE...]")
	}
	ours, peer, chosen := must(filepath.Abs(os.Args[1])), os.Getenv("PEER"), os.Args[2:]
	if peer == "" {
		fmt.Println("PEER is not set, so there is nothing to compare with.")
	}
	const row = "%-16s %-28s %10s %10s %7s\n"
	fmt.Printf(row, "case", "figure", "ours", "peer", "ratio")
	for _, bc := range cases {
		if len(chosen) > 0 && !slices.Contains(chosen, bc.name) {
			continue
		}
		var ourRuns, peerRuns [][]figure
		for range bc.rounds { // alternating, so that both meet the same noise
			ourRuns = append(ourRuns, run(bc, ours, false))
			if peer != "" && !bc.alone {
				peerRuns = append(peerRuns, run(bc, must(filepath.Abs(peer)), true))
			}
		}
		for i, f := range ourRuns[0] {
			value, theirs, ratio := medianAt(ourRuns, i), "-", "-"
			if len(peerRuns) > 0 {
				peerValue := medianAt(peerRuns, i)
				theirs = show(peerValue)
				if peerValue > 0 {
					ratio = fmt.Sprintf("%.3f", value/peerValue)
				}
			}
			fmt.Printf(row, bc.name, f.name, show(value), theirs, ratio)
		}
	}
}

func run(bc benchCase, binary string, isPeer bool) []figure {
	s := newSubject(binary, isPeer)
	defer s.close()
	return bc.measure(s)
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
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// check panics, so that deferred calls stop the daemon on the way out.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
