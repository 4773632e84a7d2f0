package account

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// IsCurrent reports whether a process runs as a by keeping the daemon's ids.
// A container may give the daemon a group other than its user's own. Where it
// cannot change that, to name the user and the user's group is to name the daemon.
func (a *Account) IsCurrent() bool {
	if a == nil {
		return true
	}
	sameGroup := a.GID == os.Getgid() || a.usualGroup && !Capable(unix.CAP_SETGID)
	return a.UID == os.Getuid() && sameGroup
}

// CanBeAssumed reports whether the daemon has the privilege to run a process as a.
func (a *Account) CanBeAssumed() bool {
	if a.IsCurrent() {
		return true
	}
	maySetUser := a.UID == os.Getuid() || a.UID == os.Geteuid() || Capable(unix.CAP_SETUID)
	return maySetUser && Capable(unix.CAP_SETGID)
}

// MaySetGroups reports whether the daemon may choose a process's supplementary groups.
func MaySetGroups() bool {
	// A user namespace can forbid it, whatever the capabilities.
	policy, _ := os.ReadFile("/proc/self/setgroups")
	return Capable(unix.CAP_SETGID) && string(policy) != "deny\n"
}

// CheckGroups returns why a process cannot be put in these supplementary groups.
// With no privilege, it can still keep those that the daemon is in.
func CheckGroups(groups []int) error {
	if len(groups) == 0 || MaySetGroups() {
		return nil
	}
	own, _ := os.Getgroups()
	for _, gid := range groups {
		if gid != os.Getgid() && !slices.Contains(own, gid) {
			return fmt.Errorf("cannot join group-id %d: %w for the daemon, which is not in it and may not set groups (CAP_SETGID)", gid, unix.EPERM)
		}
	}
	return nil
}

// Capable reports whether the daemon has a capability. It assumes the best if the kernel will not say.
func Capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<capability) != 0
}

// Barrier returns the first file on the way to path, or path itself, whose mode
// does not let a search or execute it. It returns "" if there is none.
func (a *Account) Barrier(path string) string {
	if a.UID == 0 {
		return ""
	}
	resolved, _ := filepath.EvalSymlinks(path)
	for _, way := range []string{path, resolved} {
		for i := 1; i <= len(way); i++ {
			if (i == len(way) || way[i] == '/') && !a.mayExecute(way[:i]) {
				return way[:i]
			}
		}
	}
	return ""
}

func (a *Account) mayExecute(path string) bool {
	var st unix.Stat_t
	switch {
	case unix.Stat(path, &st) != nil:
		return true // its mode is not what is in the way
	case int(st.Uid) == a.UID:
		return st.Mode&unix.S_IXUSR != 0
	case int(st.Gid) == a.GID:
		return st.Mode&unix.S_IXGRP != 0
	}
	return st.Mode&unix.S_IXOTH != 0
}
