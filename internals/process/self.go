package process

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// This file finds the daemon's own binary, which the daemon runs as the exec helper: the process
// that sets up a child's limits, umask and sockets, and then executes its command.

// program is where the daemon's binary was found at start-up. It is empty if /proc was available
// then, because /proc/self/exe is used instead.
type program struct {
	name string
	file os.FileInfo
}

func findSelf() (self program) {
	if hasOwnLink() {
		return self
	}
	if name, err := exec.LookPath(os.Args[0]); err == nil {
		self.name, _ = filepath.Abs(name)
		self.file, _ = os.Stat(self.name)
	}
	return self
}

// ownLink leads to the running program even after its file has been replaced.
const ownLink = "/proc/self/exe"

func hasOwnLink() bool { return unix.Access(ownLink, unix.F_OK) == nil }

// path returns a path that executes the running binary. It never returns the path of a file that
// has replaced the binary.
func (p program) path() (string, error) {
	if hasOwnLink() {
		return ownLink, nil
	}
	if now, err := os.Stat(p.name); err == nil && os.SameFile(p.file, now) {
		return p.name, nil
	}
	return "", errNoSelf
}

func (p program) isAvailable() bool {
	_, err := p.path()
	return err == nil
}

var errNoSelf = errors.New("listen, limits and umask need the daemon's own program, " +
	"which has been moved or replaced, and there is no /proc to find it by")
