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

// A file can claim a time outside the years 1 to 9999. RFC 3339 cannot express
// one, and it must not spoil a whole listing.
const (
	firstSecond = -62135510400
	lastSecond  = 253402214400
)

// List describes the entries of a directory, sorted by name and without
// following symlinks. For anything else, or if itself is set, it describes what
// target leads to. A pattern, if given, keeps only the names that match it.
func List(target, pattern string, itself bool) ([]client.FileInfo, error) {
	info, err := stat(target)
	if err != nil {
		return nil, err
	}
	// After a symlink, ".." may not lead where its spelling suggests.
	if clean, err := os.Stat(path.Clean(target)); err == nil && os.SameFile(info, clean) {
		target, info = path.Clean(target), clean
	}
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, fmt.Errorf("cannot match %q: %w", pattern, err)
	}
	wanted := func(name string) bool {
		matched, _ := path.Match(pattern, name) // the syntax was checked above
		return matched || pattern == ""
	}

	l := listing{entries: []client.FileInfo{}, users: names{}, groups: names{}}
	if itself || !info.IsDir() {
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
		switch info, err := entry.Info(); {
		case err == nil:
			l.add(strings.TrimSuffix(target, "/")+"/"+entry.Name(), info)
		case !errors.Is(err, fs.ErrNotExist): // otherwise it has just been removed
			return nil, err
		}
	}
	return l.entries, nil
}

type listing struct {
	entries       []client.FileInfo
	users, groups names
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

// names remembers lookups for one listing, as each reads a whole database.
type names map[uint32]string

func (n names) get(id uint32, lookUp func(id string) string) string {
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
