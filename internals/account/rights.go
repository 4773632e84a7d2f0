package account

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// This file says whether the daemon has the privilege to run a process as an account, and whether that
// account can reach a path.

// IsCurrent reports whether a child process runs as the account simply by keeping the daemon's ids.
//
// A container may start the daemon with a group other than its user's primary group. If the daemon then has
// no privilege to change its group, an account with that user and the primary group counts as current too.
func (a *Account) IsCurrent() bool {
	if a == nil {
		return true
	}
	if a.UID != os.Getuid() {
		return false
	}
	if a.GID == os.Getgid() {
		return true
	}
	return a.isPrimaryGroup && !Capable(unix.CAP_SETGID)
}

// CanBeAssumed reports whether the daemon has the privilege to run a process as this account.
func (a *Account) CanBeAssumed() bool {
	if a.IsCurrent() {
		return true
	}
	maySetUser := a.UID == os.Getuid() || a.UID == os.Geteuid() || Capable(unix.CAP_SETUID)
	return maySetUser && Capable(unix.CAP_SETGID)
}

// MaySetGroups reports whether the daemon may choose a process's supplementary groups.
func MaySetGroups() bool {
	// A user namespace can forbid setgroups(2), whatever the capabilities.
	policy, _ := os.ReadFile("/proc/self/setgroups")
	return Capable(unix.CAP_SETGID) && string(policy) != "deny\n"
}

// CheckGroups returns an error if a process cannot be put in these supplementary groups. Even with no
// privilege, a process can keep the groups that the daemon is in.
func CheckGroups(groups []int) error {
	if len(groups) == 0 || MaySetGroups() {
		return nil
	}
	own, _ := os.Getgroups()
	for _, gid := range groups {
		if gid != os.Getgid() && !slices.Contains(own, gid) {
			return fmt.Errorf("cannot join group-id %d: %w for the daemon, "+
				"which is not in it and may not set groups (CAP_SETGID)", gid, unix.EPERM)
		}
	}
	return nil
}

// Capable reports whether the daemon has a capability. If the kernel refuses the query, it assumes so.
func Capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<capability) != 0
}

// Barrier returns the first directory on the way to path, or path itself, whose mode does not let the account
// search or execute it. It looks at the path both as written and with its symlinks resolved. It returns "" if
// nothing is in the way.
func (a *Account) Barrier(path string) string {
	if a.UID == 0 {
		return ""
	}
	resolved, _ := filepath.EvalSymlinks(path)
	for _, way := range []string{path, resolved} {
		for i := 1; i <= len(way); i++ {
			endsElement := i == len(way) || way[i] == '/'
			if endsElement && !a.mayExecute(way[:i]) {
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
		// The path may be missing, for example, but its mode is not what is in the way.
		return true
	case int(st.Uid) == a.UID:
		return st.Mode&unix.S_IXUSR != 0
	case int(st.Gid) == a.GID:
		return st.Mode&unix.S_IXGRP != 0
	}
	return st.Mode&unix.S_IXOTH != 0
}
