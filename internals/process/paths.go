package process

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pebble/pebble/internals/pathguard"
)

// This file keeps a hung file system from freezing the daemon during a fork.
//
// Go forks with vfork, so the forking thread waits until the child has changed its directory and
// executed its program, and the garbage collector waits for that thread. If the directory or the
// program hung, the whole daemon would hang. So Start first touches those paths under a deadline.
//
// A network file system can stop answering at any moment after that test. So if a path is on such a
// file system, the daemon forks only the exec helper, a copy of this program, which then changes
// directory and executes the program.

// Guard runs work, which examines the spec's paths, and gives up if one of the paths hangs. The
// work must use the Spec that is passed to it, because that copy tells the guard of each path that
// it touches.
func Guard[T any](ctx context.Context, spec Spec, work func(Spec) (T, error)) (T, error) {
	if len(spec.Argv) == 0 {
		var none T
		return none, errEmptyCommand
	}
	key := strings.Join([]string{"spawn", spec.Dir, spec.Argv[0], spec.ownPath()}, "\x00")
	return pathguard.Do(ctx, key, func(visit func(string)) (T, error) {
		spec.visit = visit
		return work(spec)
	})
}

// touch tells the guard, if there is one, that a path is about to be used. It returns the path.
func (s Spec) touch(path string) string {
	if s.visit != nil {
		s.visit(path)
	}
	return path
}

// StatDir describes the directory that the process would run in.
func (s Spec) StatDir() (fs.FileInfo, error) { return os.Stat(s.touch(s.Dir)) }

// executable is the program of a Spec, as it was found just before a spawn.
type executable struct {
	path string
	// remotePath is the first of the spawn's paths that leads through a network file system, or ""
	// if none does.
	remotePath string
}

// findExecutable finds the program, and touches it and the working directory. If mayBeRemote is true, it also
// touches the program's interpreters and its loader, and looks for a remote file system along all those paths. It
// must be called within Guard.
func (s Spec) findExecutable(mayBeRemote bool) (found executable, err error) {
	// A path that is missing is explained after the spawn has failed, so the errors of these looks are ignored.
	look := func(path string) {
		switch {
		case !mayBeRemote:
			_, _ = os.Stat(path)
		case found.remotePath == "" && leadsThrough(path, isRemote):
			found.remotePath = path
		}
	}
	if s.Dir != "" {
		look(s.touch(s.Dir))
	}
	found.path, err = s.Program()
	if err != nil {
		return found, err
	}
	program := found.path
	look(s.locate(program))
	for depth := 0; mayBeRemote && depth <= maxInterpreters; depth++ {
		program = s.interpreterOf(program)
		if program == "" {
			break
		}
		look(s.locate(program))
	}
	return found, nil
}

// maxSymlinks is how many symbolic links the kernel follows in one path.
const maxSymlinks = 40

// leadsThrough looks up a path in the same steps as the kernel, and reports whether any directory on
// the way, or the file itself, matches. Testing the file alone would not do: a virtual environment's
// python is often a link from NFS to a local program.
func leadsThrough(path string, matches func(step string) bool) bool {
	dir := "."
	if filepath.IsAbs(path) {
		dir = "/"
	}
	if matches(dir) {
		return true
	}
	names := strings.Split(path, "/")
	for symlinks := 0; len(names) > 0 && symlinks <= maxSymlinks; {
		next := filepath.Join(dir, names[0])
		names = names[1:]
		if next == dir {
			continue
		}
		target, err := os.Readlink(next)
		if isSymlink := err == nil; isSymlink {
			symlinks++
			names = append(strings.Split(target, "/"), names...)
			if filepath.IsAbs(target) {
				dir = "/"
			}
			continue
		}
		if matches(next) {
			return true
		}
		dir = next
	}
	return false
}
