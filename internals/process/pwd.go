package process

import (
	"path/filepath"
	"syscall"
)

// SetPWD sets PWD in vars to dir, the directory in which the process will run. Otherwise the
// process would inherit the daemon's PWD, and a program that trusts PWD would look for its files in
// the wrong place. SetPWD does nothing if dir is empty, or if one of the declared environments sets
// PWD.
func SetPWD(vars map[string]string, dir string, declared ...map[string]string) {
	if dir == "" {
		return
	}
	for _, environment := range declared {
		if _, ok := environment["PWD"]; ok {
			return
		}
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(Dir(), dir)
	}
	vars["PWD"] = filepath.Clean(dir)
}

// Dir returns the daemon's working directory, or "" if that directory has been removed. Unlike the
// result of os.Getwd, the path has no symlinks, so joining ".." to it gives the same directory as
// the kernel would.
func Dir() string {
	dir, _ := syscall.Getwd()
	return dir
}
