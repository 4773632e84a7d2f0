package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
)

// Limit is a resource limit. Either bound may be unix.RLIM_INFINITY.
type Limit struct {
	// Name is the limit's name in error messages, and Resource is its RLIMIT constant.
	Name       string
	Resource   int
	Soft, Hard uint64
}

// bounds returns the limit to set, and the limit that this process has now. Linux does not allow an
// unlimited number of descriptors, so for RLIMIT_NOFILE, "unlimited" means this process's hard
// limit.
func (l Limit) bounds() (want, own unix.Rlimit) {
	// This fails only for an unknown resource, and then setting the limit will report the error.
	_ = unix.Getrlimit(l.Resource, &own)
	want = unix.Rlimit{Cur: l.Soft, Max: l.Hard}
	if l.Resource == unix.RLIMIT_NOFILE && l.Soft == unix.RLIM_INFINITY {
		want.Cur = own.Max
	}
	if l.Resource == unix.RLIMIT_NOFILE && l.Hard == unix.RLIM_INFINITY {
		want.Max = max(own.Max, want.Cur)
	}
	return want, own
}

// raise does the part of apply that takes privilege: it raises this process's bounds to at least
// the wanted ones, and lowers neither.
func (l Limit) raise() error {
	want, own := l.bounds()
	return unix.Setrlimit(l.Resource, &unix.Rlimit{Cur: max(want.Cur, own.Cur), Max: max(want.Max, own.Max)})
}

// apply sets the limit on this process.
func (l Limit) apply() error {
	want, _ := l.bounds()
	return unix.Setrlimit(l.Resource, &want)
}

// check returns an error if the daemon is sure to be refused when it raises the limit.
func (l Limit) check() error {
	want, own := l.bounds()
	if want.Max <= own.Max {
		return nil
	}
	if !account.Capable(unix.CAP_SYS_RESOURCE) {
		return fmt.Errorf("cannot raise the limit %q above the daemon's own hard limit of %d: "+
			"%w without CAP_SYS_RESOURCE", l.Name, own.Max, unix.EPERM)
	}
	if l.Resource == unix.RLIMIT_NOFILE {
		text, _ := os.ReadFile("/proc/sys/fs/nr_open")
		if most, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil && want.Max > most {
			return fmt.Errorf("cannot raise the limit %q above the kernel's fs.nr_open of %d", l.Name, most)
		}
	}
	return nil
}
