package testutil

import (
	"testing"

	"gopkg.in/check.v1"
)

// SkipIfShort keeps a test that takes a second or more out of "go test -short".
func SkipIfShort(c *check.C) {
	if testing.Short() {
		c.Skip("it is too slow for -short")
	}
}

// Rounds returns how many rounds a random test should run: full, or a fifth of that under -short.
func Rounds(full int) int {
	if testing.Short() {
		return full / 5
	}
	return full
}
