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
	// Name is for errors, and Resource is its RLIMIT constant.
	Name       string
	Resource   int
	Soft, Hard uint64
}

// bounds returns what to set, and what this process has. Linux allows no
// unlimited number of descriptors, so there that means our own hard limit.
func (l Limit) bounds() (want, own unix.Rlimit) {
	_ = unix.Getrlimit(l.Resource, &own) // fails only for an unknown resource, as setting it will
	want = unix.Rlimit{Cur: l.Soft, Max: l.Hard}
	if l.Resource == unix.RLIMIT_NOFILE && l.Soft == unix.RLIM_INFINITY {
		want.Cur = own.Max
	}
	if l.Resource == unix.RLIMIT_NOFILE && l.Hard == unix.RLIM_INFINITY {
		want.Max = max(own.Max, want.Cur)
	}
	return want, own
}

// makeRoom is the part of apply that takes privilege. It lowers nothing.
func (l Limit) makeRoom() error {
	want, own := l.bounds()
	return unix.Setrlimit(l.Resource, &unix.Rlimit{Cur: max(want.Cur, own.Cur), Max: max(want.Max, own.Max)})
}

func (l Limit) apply() error {
	want, _ := l.bounds()
	return unix.Setrlimit(l.Resource, &want)
}

func (l Limit) check() error {
	want, own := l.bounds()
	if want.Max <= own.Max {
		return nil
	}
	if !account.Capable(unix.CAP_SYS_RESOURCE) {
		return fmt.Errorf("cannot raise the limit %q above the daemon's own hard limit of %d: %w without CAP_SYS_RESOURCE",
			l.Name, own.Max, unix.EPERM)
	}
	if l.Resource == unix.RLIMIT_NOFILE {
		text, _ := os.ReadFile("/proc/sys/fs/nr_open")
		if most, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil && want.Max > most {
			return fmt.Errorf("cannot raise the limit %q above the kernel's fs.nr_open of %d", l.Name, most)
		}
	}
	return nil
}
