package testutil

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"gopkg.in/check.v1"
)

// These checkers show both values when they fail, whereas checking a condition against true shows neither.
var (
	// Below, AtMost, AtLeast and Above compare an integer or a duration with a bound.
	Below   = ordered("Below", func(order int) bool { return order < 0 })
	AtMost  = ordered("AtMost", func(order int) bool { return order <= 0 })
	AtLeast = ordered("AtLeast", func(order int) bool { return order >= 0 })
	Above   = ordered("Above", func(order int) bool { return order > 0 })

	// ErrorIs checks that errors.Is holds for an error and a target.
	ErrorIs = NewChecker("ErrorIs", []string{"error", "target"}, func(params []any) bool {
		err, _ := params[0].(error)
		return errors.Is(err, params[1].(error))
	})
	// Contains checks that a value, as text, holds a string.
	Contains = NewChecker("Contains", []string{"text", "part"}, func(params []any) bool {
		return strings.Contains(fmt.Sprint(params[0]), params[1].(string))
	})
	// SameText is Equals for long strings. On failure it shows only the text from the first difference on.
	SameText = NewChecker("SameText", []string{"obtained", "expected"}, func(params []any) bool {
		got, want := params[0].(string), params[1].(string)
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		for i, text := range []string{got, want} {
			params[i] = fmt.Sprintf("%d bytes; from byte %d: %.80q", len(text), at, text[at:])
		}
		return got == want
	})
)

// NewChecker makes a checker from the function holds. That function may replace the elements of params with
// what a failure should show.
func NewChecker(name string, params []string, holds func(params []any) bool) check.Checker {
	return checker{&check.CheckerInfo{Name: name, Params: params}, holds}
}

type checker struct {
	*check.CheckerInfo
	holds func(params []any) bool
}

func (c checker) Check(params []any, _ []string) (bool, string) { return c.holds(params), "" }

// ordered makes a checker that passes the result of cmp.Compare on its two integers to holds.
func ordered(name string, holds func(order int) bool) check.Checker {
	integer := func(value any) int64 { return reflect.ValueOf(value).Convert(reflect.TypeFor[int64]()).Int() }
	return NewChecker(name, []string{"obtained", "bound"}, func(params []any) bool {
		return holds(cmp.Compare(integer(params[0]), integer(params[1])))
	})
}
