package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/client"
)

// Modification times are clamped to these Unix times. A file can have a time outside the years 1 to 9999,
// which RFC 3339 cannot express, and one such file must not make a whole listing fail.
const (
	firstSecond = -62135510400
	lastSecond  = 253402214400
)

// List describes the entries of the directory target, sorted by name and without following symlinks. If
// target is not a directory, or if dirItself is true, List describes the one file that target leads to.
// If pattern is not empty, only the names that match it are listed.
func List(target, pattern string, dirItself bool) ([]client.FileInfo, error) {
	info, err := stat(target)
	if err != nil {
		return nil, err
	}
	// Use the cleaned path only if it leads to the same file. After a symlink, ".." may lead somewhere else.
	if clean, err := os.Stat(path.Clean(target)); err == nil && os.SameFile(info, clean) {
		target = path.Clean(target)
		info = clean
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, fmt.Errorf("cannot match %q: %w", pattern, err)
	}
	wanted := func(name string) bool {
		// The error can be ignored, as the pattern's syntax was checked above.
		matched, _ := path.Match(pattern, name)
		return matched || pattern == ""
	}

	l := listing{entries: []client.FileInfo{}, users: nameCache{}, groups: nameCache{}}
	if dirItself || !info.IsDir() {
		if wanted(info.Name()) {
			l.add(target, info)
		}
		return l.entries, nil
	}
	entries, err := os.ReadDir(target)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !wanted(entry.Name()) {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			// The entry has been removed since the directory was read.
			continue
		}
		if err != nil {
			return nil, err
		}
		l.add(strings.TrimSuffix(target, "/")+"/"+entry.Name(), info)
	}
	return l.entries, nil
}

// listing collects the entries that List returns.
type listing struct {
	entries       []client.FileInfo
	users, groups nameCache
}

func (l *listing) add(target string, info fs.FileInfo) {
	owner := info.Sys().(*syscall.Stat_t)
	entry := client.FileInfo{
		Path:         target,
		Name:         info.Name(),
		Type:         typeOf(info.Mode()),
		Permissions:  client.PermissionsOf(info.Mode()),
		LastModified: time.Unix(min(max(info.ModTime().Unix(), firstSecond), lastSecond), 0),
		UserID:       int(owner.Uid),
		User:         l.users.get(owner.Uid, userName),
		GroupID:      int(owner.Gid),
		Group:        l.groups.get(owner.Gid, groupName),
	}
	if info.Mode().IsRegular() {
		entry.Size = new(info.Size())
	}
	l.entries = append(l.entries, entry)
}

func typeOf(mode fs.FileMode) client.FileType {
	switch mode.Type() {
	case 0:
		return client.TypeFile
	case fs.ModeDir:
		return client.TypeDirectory
	case fs.ModeSymlink:
		return client.TypeSymlink
	case fs.ModeSocket:
		return client.TypeSocket
	case fs.ModeNamedPipe:
		return client.TypeNamedPipe
	case fs.ModeDevice, fs.ModeDevice | fs.ModeCharDevice:
		return client.TypeDevice
	}
	return client.TypeUnknown
}

// nameCache remembers the names of user or group ids for one listing, as each lookup reads a whole database.
type nameCache map[uint32]string

func (n nameCache) get(id uint32, lookUp func(id string) string) string {
	name, known := n[id]
	if !known {
		name = lookUp(strconv.FormatUint(uint64(id), 10))
		n[id] = name
	}
	return name
}

func userName(id string) string {
	if entry, err := user.LookupId(id); err == nil {
		return entry.Username
	}
	return ""
}

func groupName(id string) string {
	if entry, err := user.LookupGroupId(id); err == nil {
		return entry.Name
	}
	return ""
}
