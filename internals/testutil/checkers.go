package testutil

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"gopkg.in/check.v1"
)

// Checkers that show both values when they fail, where a comparison with true would show neither.
var (
	// The first four take two integers, or durations.
	Below   = ordered("Below", func(order int) bool { return order < 0 })
	AtMost  = ordered("AtMost", func(order int) bool { return order <= 0 })
	AtLeast = ordered("AtLeast", func(order int) bool { return order >= 0 })
	Above   = ordered("Above", func(order int) bool { return order > 0 })

	// ErrorIs is errors.Is.
	ErrorIs = NewChecker("ErrorIs", []string{"error", "target"}, func(params []any) bool {
		err, _ := params[0].(error)
		return errors.Is(err, params[1].(error))
	})
	// Contains checks that a value, as text, holds a string.
	Contains = NewChecker("Contains", []string{"text", "part"}, func(params []any) bool {
		return strings.Contains(fmt.Sprint(params[0]), params[1].(string))
	})
	// SameText is Equals for long strings, of which it shows only where they part.
	SameText = NewChecker("SameText", []string{"obtained", "expected"}, func(params []any) bool {
		got, want, at := params[0].(string), params[1].(string), 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		for i, text := range []string{got, want} {
			params[i] = fmt.Sprintf("%d bytes; from byte %d: %.80q", len(text), at, text[at:])
		}
		return got == want
	})
)

// NewChecker makes a checker of a test. That may replace its parameters with what a failure should show.
func NewChecker(name string, params []string, holds func(params []any) bool) check.Checker {
	return checker{&check.CheckerInfo{Name: name, Params: params}, holds}
}

type checker struct {
	*check.CheckerInfo
	holds func(params []any) bool
}

func (c checker) Check(params []any, _ []string) (bool, string) { return c.holds(params), "" }

func ordered(name string, holds func(order int) bool) check.Checker {
	integer := func(value any) int64 { return reflect.ValueOf(value).Convert(reflect.TypeFor[int64]()).Int() }
	return NewChecker(name, []string{"obtained", "bound"}, func(params []any) bool {
		return holds(cmp.Compare(integer(params[0]), integer(params[1])))
	})
}
