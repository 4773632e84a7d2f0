// Package safepath reaches files without following a symlink that a less privileged user could have made.
//
// The daemon is often root. If it followed every symlink, a user who may write to one directory on a path could
// point that path at any file, and have the daemon overwrite that file or reveal it. So a path is walked one element
// at a time, and the kernel is never left to follow a symlink. A symlink is trusted, and followed, only if:
//
//   - it belongs to root or to the daemon's own user;
//   - so does the directory that holds it, as the owner of a directory can move any link in there to another name;
//   - it has one hard link, as some systems let anyone make a further name for a link of root's.
//
// The walk ends in a Dir, which is an open directory. All further work goes through its descriptor, so nothing
// that is swapped into the path after the walk can redirect it.
package safepath

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSymlinks is the kernel's own limit for one path.
const maxSymlinks = 40

// UntrustedLinkError reports a symlink that was not followed.
type UntrustedLinkError struct {
	// Path is the real path of the link.
	Path string
	// Owner and DirOwner are the uids of the link and of the directory that holds it.
	Owner, DirOwner int
}

func (e *UntrustedLinkError) Error() string {
	var reason string
	switch {
	case !isTrusted(e.Owner):
		reason = "that is neither root nor the daemon's user"
	case !isTrusted(e.DirOwner):
		reason = fmt.Sprintf("its directory belongs to uid %d, which is neither root nor the daemon's user", e.DirOwner)
	default:
		reason = "it has more than one hard link"
	}
	return fmt.Sprintf("the symlink %q, owned by uid %d, is not followed, as %s", e.Path, e.Owner, reason)
}

func isTrusted(uid int) bool { return uid == 0 || uid == os.Geteuid() }

// IsUntrusted reports whether err is, or wraps, an UntrustedLinkError.
func IsUntrusted(err error) bool {
	_, untrusted := errors.AsType[*UntrustedLinkError](err)
	return untrusted
}

// IsMissing reports whether err says that a path leads nowhere.
func IsMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// OpenDir opens the directory at an absolute path. visit is called with each path before it is touched, by
// OpenDir and by every later use of the Dir, as pathguard requires.
func OpenDir(path string, visit func(path string)) (*Dir, error) {
	root, err := openRoot(visit)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenDir(path)
}

// Find is Dir.Find for an absolute path. visit is as for OpenDir.
func Find(path string, visit func(path string)) (dir *Dir, name string, err error) {
	root, err := openRoot(visit)
	if err != nil {
		return nil, "", err
	}
	defer root.Close()
	return root.Find(path)
}

// OpenDir opens the directory at a path that starts from d.
func (d *Dir) OpenDir(path string) (*Dir, error) {
	dir, name, err := d.Find(path)
	if err != nil {
		return nil, err
	}
	if name != "" {
		dir.Close()
		return nil, &fs.PathError{Op: "open", Path: dir.Join(name), Err: unix.ENOTDIR}
	}
	return dir, nil
}

// Find follows a path from d to its end, through any trusted symlinks. If the path leads to a directory, Find
// returns that directory and an empty name. Otherwise it returns the file's name, and the directory that holds it.
// The caller closes dir.
func (d *Dir) Find(path string) (dir *Dir, name string, err error) {
	start, err := d.enter(".")
	if err != nil {
		return nil, "", err
	}
	w := &walk{at: start}
	name, err = w.follow(path)
	if err != nil {
		w.at.Close()
		return nil, "", err
	}
	return w.at, name, nil
}

// walk is the progress of one Find.
type walk struct {
	at *Dir
	// rest has the elements that are still to be followed.
	rest  []string
	links int
}

// follow walks to the end of a path, and returns the name of the file there, or "" for a directory.
func (w *walk) follow(path string) (name string, err error) {
	if err := w.prepend(path); err != nil {
		return "", err
	}
	for len(w.rest) > 0 {
		name, w.rest = w.rest[0], w.rest[1:]
		next, err := w.at.enter(name)
		if err == nil {
			w.moveTo(next)
			continue
		}
		if !errors.Is(err, unix.ENOTDIR) {
			return "", err
		}
		target, isLink, err := w.at.trustedTarget(name)
		switch {
		case err != nil:
			return "", err
		case !isLink && len(w.rest) == 0:
			return name, nil
		case !isLink:
			return "", &fs.PathError{Op: "open", Path: w.at.Join(name), Err: unix.ENOTDIR}
		case w.links == maxSymlinks:
			return "", &fs.PathError{Op: "open", Path: w.at.Join(name), Err: unix.ELOOP}
		}
		w.links++
		if err := w.prepend(target); err != nil {
			return "", err
		}
	}
	return "", nil
}

// prepend makes the elements of a path the next to be followed.
func (w *walk) prepend(path string) error {
	if filepath.IsAbs(path) && w.at.path != "/" {
		root, err := openRoot(w.at.visit)
		if err != nil {
			return err
		}
		w.moveTo(root)
	}
	w.rest = slices.Concat(strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), w.rest)
	return nil
}

func (w *walk) moveTo(dir *Dir) {
	w.at.Close()
	w.at = dir
}

func openRoot(visit func(string)) (*Dir, error) {
	return (&Dir{fd: unix.AT_FDCWD, visit: visit}).enter("/")
}

// enter opens an entry of d that is a directory. It fails with ENOTDIR for anything else, even a symlink to one.
func (d *Dir) enter(name string) (*Dir, error) {
	// O_PATH needs no permission to list the directory, just as an ordinary walk does not.
	fd, err := d.open(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Dir{fd: fd, path: d.Join(name), visit: d.visit}, nil
}

// trustedTarget returns the target of an entry that is a symlink, or an error if that link is not trusted. The link
// is held open, so that its owner and its target cannot come from two different links.
func (d *Dir) trustedTarget(name string) (target string, isLink bool, err error) {
	fd, err := d.open(name, unix.O_PATH, 0)
	if err != nil {
		return "", false, err
	}
	defer unix.Close(fd)
	var link, holder unix.Stat_t
	err = d.call("stat", name, func() error { return unix.Fstat(fd, &link) })
	if err != nil || link.Mode&unix.S_IFMT != unix.S_IFLNK {
		return "", false, err
	}
	if err := d.call("stat", ".", func() error { return unix.Fstat(d.fd, &holder) }); err != nil {
		return "", true, err
	}
	// A link that has just been replaced, as Kubernetes does to update a volume, has no hard link left.
	if !isTrusted(int(link.Uid)) || !isTrusted(int(holder.Uid)) || link.Nlink > 1 {
		return "", true, &UntrustedLinkError{Path: d.Join(name), Owner: int(link.Uid), DirOwner: int(holder.Uid)}
	}
	err = d.call("readlink", name, func() (err error) {
		target, err = readlink(fd, "")
		return err
	})
	return target, true, err
}
