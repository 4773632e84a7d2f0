// Package testutil holds what the tests of several packages share.
package testutil

import (
	"flag"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Property checks a property from a fixed seed, so that a failure repeats. The
// flags -rapid.seed and -rapid.checks explore further.
//
// Call it from a plain test function: inside a check.v1 suite, its failure
// would count as a pass.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	defaults := map[string]string{
		"rapid.seed":       "1",
		"rapid.checks":     strconv.Itoa(Rounds(300)),
		"rapid.nofailfile": "true",
	}
	// A flag that was given on the command line keeps its value.
	for name, value := range defaults {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}
