package process

import (
	"path/filepath"
	"syscall"
)

// SetPWD makes PWD in vars name dir, in which the process will run. Otherwise the process would
// inherit the daemon's PWD, and a program that trusts it would look for its files there.
// SetPWD does nothing if dir is empty, or if one of the declared environments has a PWD.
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

// Dir returns the daemon's working directory, or "" if that has been removed. Unlike the
// result of os.Getwd it has no symlinks, so ".." leads where the kernel takes it.
func Dir() string {
	dir, _ := syscall.Getwd()
	return dir
}
