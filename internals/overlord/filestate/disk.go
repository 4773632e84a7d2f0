package filestate

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
	"github.com/pebble/pebble/internals/textfile"
)

// This file finds out what is at a path, and deletes and renames files.

// maxSecondsAhead bounds how far in the future the daemon puts a file's modification time.
const maxSecondsAhead = 60

// disk reaches paths through safepath. It walks to a file's directory afresh for each operation, as a descriptor
// for each of a thousand files could pass the daemon's limit.
type disk struct {
	// visit is pathguard's, and must be called with each path before that is touched.
	visit func(path string)
}

// attributes are the mode and the owner of a file.
type attributes struct {
	// Mode has the permission bits, and the setuid, setgid and sticky bits, as the kernel numbers them.
	Mode uint32 `json:"mode"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
}

// ownAttributes returns the attributes of a file that belongs to the daemon's own user and group.
func ownAttributes(mode fs.FileMode) attributes {
	return attributes{Mode: uint32(mode.Perm()), UID: os.Geteuid(), GID: os.Getegid()}
}

func attributesOf(stat unix.Stat_t) attributes {
	return attributes{Mode: stat.Mode &^ unix.S_IFMT, UID: int(stat.Uid), GID: int(stat.Gid)}
}

// fingerprint is all that is compared to tell whether a file is as it should be.
type fingerprint struct {
	digest string
	attributes
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// kind is the sort of thing that is at a path.
type kind int

const (
	nothing kind = iota
	regularFile
	// oversizedFile and unreadableFile are regular files whose contents are not known.
	oversizedFile
	unreadableFile
	symlink
	directory
	// specialFile is a FIFO, a socket or a device.
	specialFile
)

// found is what is at a path.
type found struct {
	kind kind
	// data is the contents of a regularFile or the target of a symlink. Only those two kinds have a digest.
	data []byte
	fingerprint
	// modified is the second of the last modification, in Unix time.
	modified int64
}

// inDir calls use with the open directory of a path, and the path's last element.
func (d disk) inDir(path string, use func(dir *safepath.Dir, name string) error) error {
	dir, err := safepath.OpenDir(filepath.Dir(path), d.visit)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(dir, filepath.Base(path))
}

// look returns what is at a path. It does not follow a symlink in the last element.
func (d disk) look(path string) (now found, err error) {
	err = d.inDir(path, func(dir *safepath.Dir, name string) (err error) {
		now, err = lookIn(dir, name)
		return err
	})
	if safepath.IsMissing(err) {
		return found{}, nil
	}
	return now, err
}

func lookIn(dir *safepath.Dir, name string) (found, error) {
	data, stat, err := dir.ReadFile(name, plan.MaxFileSize)
	_, isOversized := errors.AsType[*textfile.TooLargeError](err)
	now := found{fingerprint: fingerprint{attributes: attributesOf(stat)}}
	now.modified, _ = stat.Mtim.Unix()
	switch fileType := stat.Mode & unix.S_IFMT; {
	case err == nil:
		now.kind, now.data, now.digest = regularFile, data, digestOf(data)
	case isOversized:
		now.kind = oversizedFile
	case fileType == unix.S_IFREG && errors.Is(err, fs.ErrPermission):
		now.kind = unreadableFile
	case !errors.Is(err, textfile.ErrNotRegular):
		return found{}, err
	case fileType == unix.S_IFDIR:
		now.kind = directory
	case fileType == unix.S_IFLNK:
		target, err := dir.Readlink(name)
		if err != nil {
			return found{}, err
		}
		now.kind, now.data, now.digest = symlink, []byte(target), digestOf([]byte(target))
	default:
		now.kind = specialFile
	}
	return now, nil
}

// realDir returns the path of a directory with its symlinks resolved, as far as the directory exists.
func (d disk) realDir(path string) (string, error) {
	dir, err := safepath.OpenDir(path, d.visit)
	if err == nil {
		dir.Close()
		return dir.Path(), nil
	}
	if !safepath.IsMissing(err) || path == "/" {
		return "", err
	}
	parent, err := d.realDir(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// remove deletes a file or a symlink, unless it is gone already.
func (d disk) remove(path string) error {
	err := d.inDir(path, (*safepath.Dir).Remove)
	if safepath.IsMissing(err) {
		return nil
	}
	return err
}

// markNewerThan gives a file a modification time in a later second than the file that it replaces. Python's bytecode
// cache and nginx's ETags go by that second and the size, so a quick rollback could otherwise go unnoticed. The file is
// still right if its time cannot be set, so errors are ignored.
func (d disk) markNewerThan(path string, replaced int64) {
	_ = d.inDir(path, func(dir *safepath.Dir, name string) error {
		stat, err := dir.Stat(name)
		modified, _ := stat.Mtim.Unix()
		isNewer := modified > replaced
		if err != nil || isNewer || replaced-modified >= maxSecondsAhead {
			return err
		}
		return dir.SetModified(name, time.Unix(replaced+1, 0))
	})
}

func (d disk) rename(from, to string) error {
	return d.inDir(from, func(fromDir *safepath.Dir, fromName string) error {
		return d.inDir(to, func(toDir *safepath.Dir, toName string) error {
			return fromDir.Rename(fromName, toDir, toName)
		})
	})
}
