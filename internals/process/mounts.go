package process

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// This file recognises remote file systems, which are those that depend on a server or on a process.

// remoteFileSystems maps the number by which statfs knows each remote kind to its names in the mount table.
var remoteFileSystems = map[uint32][]string{
	unix.NFS_SUPER_MAGIC:    {"nfs", "nfs4"},
	unix.FUSE_SUPER_MAGIC:   {"fuse", "fuseblk", "virtiofs"},
	unix.CIFS_SUPER_MAGIC:   {"cifs"},
	unix.SMB_SUPER_MAGIC:    {"smbfs"},
	unix.SMB2_SUPER_MAGIC:   {"smb3"},
	unix.CEPH_SUPER_MAGIC:   {"ceph"},
	unix.V9FS_MAGIC:         {"9p"},
	unix.AFS_SUPER_MAGIC:    {"afs"},
	unix.AFS_FS_MAGIC:       {"afs"},
	unix.CODA_SUPER_MAGIC:   {"coda"},
	unix.OCFS2_SUPER_MAGIC:  {"ocfs2"},
	unix.AUTOFS_SUPER_MAGIC: {"autofs"},
	0x01161970:              {"gfs2"},
	0x0bd00bd0:              {"lustre"},
	0x47504653:              {"gpfs"},
}

// isRemote reports whether a file is on a remote file system. It uses statfs, which such a file
// system passes on to its server, so a hang shows up here. A stat might be answered from a cache.
func isRemote(path string) bool {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		// NFS may deny root a path that the service's own user can reach. The kind of file system
		// is then unknown, so assume that it is remote.
		return errors.Is(err, unix.EACCES) && os.Geteuid() == 0
	}
	return remoteFileSystems[uint32(st.Type)] != nil
}

func isRemoteMount(mount *procfs.MountInfo) bool {
	// A FUSE file system adds its own name, as in "fuse.sshfs".
	kind, _, _ := strings.Cut(mount.FSType, ".")
	for _, names := range remoteFileSystems {
		if slices.Contains(names, kind) {
			return true
		}
	}
	return false
}

// mountWatch knows whether any remote file system is mounted. Most containers have none. That spares each spawn the
// search for one along its paths, which would add a third to the daemon's cost of a start.
type mountWatch struct {
	mu sync.Mutex
	// table is the open mount table, or -1 if there is no /proc. The kernel marks it for poll at each change.
	table int
	// wasRead is false until the first spawn. allLocal means that the last reading found no remote file system.
	wasRead, allLocal bool
}

func newMountWatch() *mountWatch {
	// The descriptor is kept from Go's poller, which would use up the news of a change.
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &mountWatch{table: -1}
	}
	return &mountWatch{table: table}
}

// mayHaveRemote reports false only if it is sure that no remote file system is mounted.
func (w *mountWatch) mayHaveRemote() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(w.table), Events: unix.POLLPRI}}, 0)
	if changes > 0 || err != nil || !w.wasRead {
		w.wasRead = true
		w.allLocal = allMountsAreLocal()
	}
	return !w.allLocal
}

func allMountsAreLocal() bool {
	mounts, err := procfs.GetMounts()
	// After a chroot, the table does not list the file system that holds the root.
	return err == nil && !slices.ContainsFunc(mounts, isRemoteMount) && !isRemote("/")
}

func (w *mountWatch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	unix.Close(w.table)
	w.table = -1
}
