package process

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// program is where this program was found as the daemon began.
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

var errNoSelf = errors.New("listen, limits and umask need the daemon's own program, which has been moved or replaced, and there is no /proc to find it by")
