package watchstate

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/internals/envfile"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/textfile"
)

// The limits on one item of "watch". The manual states each.
const (
	maxFileSize  = 64 << 20
	maxTotalSize = 256 << 20
	maxEntries   = 10000
	maxSymlinks  = 40
	readTimeout  = 2 * time.Second // for the odd regular file, as in /proc, that can block
)

// The states that stand in for a digest. They are hashed, so they cannot change.
const (
	missing    = "missing"
	unreadable = "unreadable"
	overLimit  = "over-limit"
)

// everyName is the pattern for all of a directory's entries.
const everyName = "*"

// reading is one pass over a service's files.
type reading struct {
	files plan.Files
	// err means that the reading is no good, so the service cannot start.
	err error
	// trouble is the first watched path whose contents cannot be seen.
	trouble   error
	interests map[string]*interest // by real path

	buffer []byte
	// The budget of the item of "watch" at hand.
	entries, bytes int64
}

func read(config *plan.Config) *reading {
	r := &reading{files: plan.Files{Env: map[string]string{}, Watched: map[string]string{}}, interests: make(map[string]*interest)}
	for _, file := range config.EnvFiles {
		r.follow("/", file.Path)
		vars, err := envfile.Read(file.Path)
		if err != nil && r.err == nil && (!file.Optional || !isMissing(err)) {
			r.err = fmt.Errorf("env file: %w", err)
		}
		maps.Copy(r.files.Env, vars)
	}
	for _, pattern := range config.Watch {
		found := make(map[string]string)
		r.entries, r.bytes = maxEntries, maxTotalSize
		r.glob(found, "/", strings.Split(strings.TrimPrefix(pattern, "/"), "/"), false)
		if err := r.overBudget(); err != nil {
			found = map[string]string{pattern: r.troubled(pattern, overLimit, err)}
		}
		maps.Copy(r.files.Watched, found)
	}
	r.buffer = nil
	return r
}

func (r *reading) overBudget() error {
	switch {
	case r.entries < 0:
		return fmt.Errorf("it has more than the limit of %d files", maxEntries)
	case r.bytes < 0:
		return fmt.Errorf("its files together are %w", &textfile.TooLargeError{Limit: maxTotalSize})
	}
	return nil
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (r *reading) troubled(path, state string, cause error) string {
	cause = phrase.WithoutPath(cause)
	if r.err == nil && process.IsShortage(cause) {
		r.err = fmt.Errorf("cannot read %q: %w", path, cause) // our own trouble is no change to the file
	}
	if r.trouble == nil {
		r.trouble = fmt.Errorf("changes to %q will not be noticed: %w", path, cause)
	}
	return state
}

// glob digests what the remaining elements of a pattern match below dir. As in
// a shell, a wildcard does not match a leading dot.
func (r *reading) glob(found map[string]string, dir string, elements []string, matched bool) {
	wild := slices.IndexFunc(elements, func(element string) bool { return strings.ContainsAny(element, `*?[\`) })
	if wild < 0 {
		path := filepath.Join(dir, filepath.Join(elements...))
		r.digestPath(found, path, r.follow("/", path), !matched, nil)
		return
	}
	dir = filepath.Join(dir, filepath.Join(elements[:wild]...))
	names, err := r.list(r.follow("/", dir), elements[wild])
	if err != nil && !isMissing(err) {
		found[dir] = r.troubled(dir, unreadable, err)
	}
	for _, name := range names {
		if ok, _ := filepath.Match(elements[wild], name); ok && (name[0] != '.' || elements[wild][0] == '.') {
			r.glob(found, filepath.Join(dir, name), elements[wild+1:], true)
		}
	}
}

// list returns a directory's names, less those with which Kubernetes keeps a
// volume's versions ("..data"): they change even when no file does. It takes an
// interest in the entries that match pattern.
func (r *reading) list(dir, pattern string) ([]string, error) {
	if r.entries < 0 {
		return nil, nil
	}
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r.interestIn(dir, entryEvents|writeEvents).patterns[pattern] = true
	names, err := file.Readdirnames(int(r.entries) + 1)
	r.entries -= int64(len(names))
	if r.entries < 0 || errors.Is(err, io.EOF) {
		return nil, nil
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "..") }), err
}

// digestPath records a file, or all the files below a directory. target is path
// with its symlinks resolved. Only a path that was named is worth a state when
// it is not a file.
func (r *reading) digestPath(found map[string]string, path, target string, named bool, ancestors []string) {
	switch info, err := os.Stat(path); {
	case r.entries < 0 || r.bytes < 0:
	case isMissing(err):
		if named {
			found[path] = missing
		}
	case err != nil:
		found[path] = r.troubled(path, unreadable, err)
	case info.IsDir() && !slices.Contains(ancestors, target):
		names, err := r.list(target, everyName)
		if err != nil {
			found[path] = r.troubled(path, unreadable, err)
		}
		for _, name := range names {
			r.digestPath(found, filepath.Join(path, name), r.follow(target, name), false, append(ancestors, target))
		}
	case info.Size() > maxFileSize && info.Mode().IsRegular():
		found[path] = r.troubled(path, overLimit, fmt.Errorf("it is %w", &textfile.TooLargeError{Limit: maxFileSize}))
	case named || info.Mode().IsRegular():
		if found[path], err = r.digest(path); err != nil {
			found[path] = r.troubled(path, unreadable, err)
		}
	}
}

func (r *reading) digest(path string) (string, error) {
	file, err := textfile.OpenRegular(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_ = file.SetReadDeadline(time.Now().Add(readTimeout)) // ordinary files take none, and need none
	if r.buffer == nil {
		r.buffer = make([]byte, 32<<10)
	}
	hash := sha256.New()
	size, err := io.CopyBuffer(hash, io.LimitReader(file, maxFileSize), r.buffer)
	r.bytes -= size
	return hex.EncodeToString(hash.Sum(nil)), err
}

func (r *reading) interestIn(path string, events uint32) *interest {
	if r.interests[path] == nil {
		r.interests[path] = newInterest(path)
	}
	r.interests[path].events |= events
	return r.interests[path]
}

// follow resolves path from the real directory dir, and takes an interest in
// each step on the way and in where it ends, whether that exists or not.
func (r *reading) follow(dir, path string) (target string) {
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		next := filepath.Join(dir, name)
		if name == "" || name == "." || name == ".." {
			dir = next
			continue
		}
		info, err := os.Lstat(next)
		if err == nil && info.IsDir() && len(rest) > 0 {
			dir = r.interestIn(next, moveEvents).path
			continue
		}
		parent := r.interestIn(dir, entryEvents)
		if !parent.covers(name) {
			parent.names[name] = true
		}
		if err == nil && info.Mode().IsRegular() && parent.names[name] {
			r.interestIn(next, writeEvents) // this sees writes through a bind mount or a hard link too
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 || links == maxSymlinks {
			return filepath.Join(next, filepath.Join(rest...))
		}
		link, err := os.Readlink(next)
		if err != nil {
			return next
		}
		links++
		if filepath.IsAbs(link) {
			dir = "/"
		}
		rest = append(strings.Split(link, "/"), rest...)
	}
	return dir
}
