package filestate

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/safepath"
)

// This file writes one file under its temporary name.

// content is a file or a symlink that is to be put at a path.
type content struct {
	// data is the bytes of a file, or the target of a symlink.
	data      []byte
	isSymlink bool
	fingerprint
	// needsOwner is true if the layer names the owner. Any other file is still written where the owner cannot be
	// set, as on an NFS mount that maps root to another user.
	needsOwner bool
}

// declaredContent returns the content of a declared file, and looks up its owner.
func declaredContent(file plan.File) (*content, error) {
	data := []byte(file.Data)
	c := &content{data: data, fingerprint: fingerprint{digestOf(data), ownAttributes(file.Mode)}}
	if file.Owner.IsZero() {
		return c, nil
	}
	owner, err := file.Owner.Over(account.Spec{UserID: new(c.UID)}).Resolve()
	if err != nil {
		return nil, err
	}
	if !owner.IsCurrent() {
		c.UID, c.GID, c.needsOwner = owner.UID, owner.GID, true
	}
	return c, nil
}

func (o *original) content() *content {
	return &content{data: o.Data, isSymlink: o.IsSymlink, fingerprint: fingerprint{digestOf(o.Data), o.attributes}}
}

// isAt reports whether a path has this content already.
func (c *content) isAt(now found) bool {
	wanted := regularFile
	if c.isSymlink {
		wanted = symlink
	}
	return now.kind == wanted && now.fingerprint == c.fingerprint
}

// stage writes content at a temporary path, and returns the attributes that the file system has really given it.
func (d disk) stage(path string, c *content) (got attributes, err error) {
	err = d.inDir(path, func(dir *safepath.Dir, name string) error {
		// A killed daemon may have left a file of this name. If that cannot be removed, neither can a new one be
		// made, and that failure is reported.
		_ = dir.Remove(name)
		if err := c.create(dir, name); err != nil {
			return err
		}
		stat, err := dir.Stat(name)
		got = attributesOf(stat)
		return err
	})
	return got, err
}

func (c *content) create(dir *safepath.Dir, name string) error {
	if c.isSymlink {
		if err := dir.Symlink(string(c.data), name); err != nil {
			return err
		}
		return c.chownError(dir.Chown(name, c.UID, c.GID))
	}
	file, err := dir.Create(name)
	if err != nil {
		return err
	}
	err = c.fill(file)
	return cmp.Or(err, file.Close())
}

// fill gives a new file its attributes, and only then its data. The group is set before the mode, so that the wrong
// group can never open the file. The user is set after the mode, which only a file's owner may change.
func (c *content) fill(file *os.File) error {
	if err := c.chownError(file.Chown(-1, c.GID)); err != nil {
		return err
	}
	if err := file.Chmod(fs.FileMode(c.Mode).Perm()); err != nil {
		return err
	}
	if err := c.chownError(file.Chown(c.UID, -1)); err != nil {
		return err
	}
	if _, err := file.Write(c.data); err != nil {
		return err
	}
	if err := c.restoreSpecialBits(file); err != nil {
		return err
	}
	// Without a sync, a power cut after the rename could leave an empty file. A network file system also reports
	// only here that it is full.
	return file.Sync()
}

// restoreSpecialBits sets the setuid, setgid and sticky bits of an original, which a chown or a write would clear.
// They are left off if the owner could not be restored, as the file would then lend the daemon's own rights.
func (c *content) restoreSpecialBits(file *os.File) error {
	if c.Mode&^uint32(fs.ModePerm) == 0 {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	if int(stat.Uid) != c.UID || int(stat.Gid) != c.GID {
		return nil
	}
	return unix.Fchmod(int(file.Fd()), c.Mode)
}

// chownError returns the error that a failed chown gives the write, which is nil if the owner is not needed.
func (c *content) chownError(err error) error {
	// EINVAL means that the id does not exist in the daemon's user namespace.
	isRefused := errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP)
	switch {
	case !isRefused:
		return err
	case c.needsOwner:
		return ownerRefused(c.attributes, err)
	}
	return nil
}
