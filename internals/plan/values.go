package plan

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file has the layer values that are kept as written, and parsed when they are needed. The decoder calls
// the check method of each type to validate it.

// Signal is a signal's name as written: "SIGHUP" or "HUP".
type Signal string

// number returns 0 for an empty or unknown name.
func (s Signal) number() unix.Signal {
	if s == "" {
		// Returning early saves the unix package from building its table of signal names.
		return 0
	}
	return unix.SignalNum("SIG" + strings.TrimPrefix(string(s), "SIG"))
}

func (s Signal) check() error {
	return mustBe(s.number() != 0, "a signal's name, such as SIGHUP", string(s))
}

// StopSignal is a "stop-signal" as written: a Signal, or NoSignal.
type StopSignal string

// NoSignal means that a stop sends no signal. The service has until its kill-delay to end by itself.
const NoSignal StopSignal = "none"

// number returns SIGTERM if no signal is given, and 0 for NoSignal or an unknown name.
func (s StopSignal) number() unix.Signal {
	if s == "" {
		return unix.SIGTERM
	}
	return Signal(s).number()
}

func (s StopSignal) check() error {
	return mustBe(s == NoSignal || s.number() != 0, "a signal's name, such as SIGHUP, or none", string(s))
}

// Umask is a umask as written, in octal.
type Umask string

// bits returns nil for an empty or invalid umask.
func (u Umask) bits() *int {
	n, err := strconv.ParseUint(strings.TrimPrefix(string(u), "0o"), 8, 9)
	if err != nil {
		return nil
	}
	return new(int(n))
}

func (u Umask) check() error {
	return mustBe(u.bits() != nil, `a number in octal, from "000" to "777"`, string(u))
}

var sizeUnits = map[string]int64{
	"": 1, "B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30,
}

// parseSize returns the bytes in a size such as 8MiB, and whether the text is one.
func parseSize(text string) (bytes int64, valid bool) {
	number := strings.TrimRight(text, " kKMGiB")
	unit := sizeUnits[strings.TrimSpace(text[len(number):])]
	count, err := strconv.ParseUint(number, 10, 63)
	if err != nil || unit == 0 || int64(count) > math.MaxInt64/unit {
		return 0, false
	}
	return int64(count) * unit, true
}

// BufferSize is a "log-buffer" as written, such as 8MiB.
type BufferSize string

// bytes returns 0 for a size that is empty, invalid or out of range.
func (b BufferSize) bytes() int {
	n, _ := parseSize(string(b))
	if n < 4<<10 || n > 64<<20 {
		return 0
	}
	return int(n)
}

func (b BufferSize) check() error {
	return mustBe(b.bytes() != 0, "a size from 4KiB to 64MiB, such as 512KiB or 8MiB", string(b))
}

// Bounds is an item of "limits" as written: one number, or SOFT:HARD.
type Bounds string

func (b Bounds) parse() (soft, hard uint64, err error) {
	number := func(text string) (uint64, error) {
		if text == "unlimited" || text == "infinity" {
			return unix.RLIM_INFINITY, nil
		}
		return strconv.ParseUint(text, 10, 63)
	}
	first, second := cutRange(string(b), ":")
	soft, softErr := number(first)
	hard, hardErr := number(second)
	err = mustBe(softErr == nil && hardErr == nil, "a whole number, unlimited, or two of those as SOFT:HARD", string(b))
	if err == nil && soft > hard {
		err = errors.New("has a soft limit above its hard limit")
	}
	return soft, hard, err
}

func (b Bounds) check() error {
	_, _, err := b.parse()
	return err
}

// MarshalYAML prints a single number without quotes, and a removed limit as null.
func (b Bounds) MarshalYAML() (any, error) {
	if b == "" {
		return (*string)(nil), nil
	}
	return PortRef(b).MarshalYAML()
}

// resources maps the usual name of each rlimit to its constant. "locks" is left out, because Linux ignores
// that limit and the daemon uses it to mark the descendants of a service.
var resources = map[string]int{
	"as":         unix.RLIMIT_AS,
	"core":       unix.RLIMIT_CORE,
	"cpu":        unix.RLIMIT_CPU,
	"data":       unix.RLIMIT_DATA,
	"fsize":      unix.RLIMIT_FSIZE,
	"memlock":    unix.RLIMIT_MEMLOCK,
	"msgqueue":   unix.RLIMIT_MSGQUEUE,
	"nice":       unix.RLIMIT_NICE,
	"nofile":     unix.RLIMIT_NOFILE,
	"nproc":      unix.RLIMIT_NPROC,
	"rss":        unix.RLIMIT_RSS,
	"rtprio":     unix.RLIMIT_RTPRIO,
	"rttime":     unix.RLIMIT_RTTIME,
	"sigpending": unix.RLIMIT_SIGPENDING,
	"stack":      unix.RLIMIT_STACK,
}

// cutRange splits a range such as "80-90" at the separator. If there is no separator, first and last are both
// the whole text.
func cutRange(text, separator string) (first, last string) {
	if first, last, found := strings.Cut(text, separator); found {
		return first, last
	}
	return text, text
}

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

// madeOf reports whether every character of text is in allowed.
func madeOf(text, allowed string) bool { return strings.Trim(text, allowed) == "" }

func isVariableName(name string) bool {
	return name != "" && madeOf(name[:1], letters+"_") && madeOf(name, letters+digits+"_")
}

func isPortName(name string) bool {
	return name != "" && madeOf(name[:1], letters) && madeOf(name, letters+digits+"-_")
}
