package process

import (
	"fmt"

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

func (l Limit) apply() error {
	return unix.Setrlimit(l.Resource, &unix.Rlimit{Cur: l.Soft, Max: l.Hard})
}

func (l Limit) check() error {
	var own unix.Rlimit
	if unix.Getrlimit(l.Resource, &own) == nil && l.Hard > own.Max && !account.Capable(unix.CAP_SYS_RESOURCE) {
		return fmt.Errorf("cannot raise the limit %q above the daemon's own hard limit of %d: %w without CAP_SYS_RESOURCE",
			l.Name, own.Max, unix.EPERM)
	}
	return nil
}
