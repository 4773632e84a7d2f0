package watchstate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/envfile"
	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/process"
	"github.com/pebble/pebble/internals/textfile"
)

// The limits on one item of "watch". The manual states each.
const (
	maxFileSize     = 64 << 20
	maxTotalSize    = 256 << 20
	maxEntries      = 10000
	maxSpareWatches = 1000
	maxSymlinks     = 40
	readTimeout     = 2 * time.Second // for the odd regular file, as in /proc, that can block
)

// The states that stand in for a digest. They are hashed, so they cannot change.
const (
	missing    = "missing"
	unreadable = "unreadable"
	overLimit  = "over-limit"
)

// everyName is the pattern for all of a directory's entries.
const everyName = "*"

// reading is one pass over an item's files.
type reading struct {
	*contents
	asOf       time.Time            // it has every write from before this
	interests  map[string]*interest // by real path
	references []envfile.Reference  // of an env file

	visit   func(path string) // is told of each path before it is touched
	digests *digestCache
	buffer  []byte
	// What is left of the budget.
	entries, bytes, spareWatches int64
}

// digest is the hash of a file, and what it cost.
type digest struct {
	sum  string
	size int64
	asOf time.Time
}

// digestCache has the digests of one pass by real path, for the files that several items match.
type digestCache struct {
	mu     sync.Mutex
	byPath map[string]digest
}

func (c *digestCache) get(path string) (d digest, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d, known = c.byPath[path]
	return d, known
}

func (c *digestCache) put(path string, d digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPath == nil {
		c.byPath = make(map[string]digest)
	}
	c.byPath[path] = d
}

// read takes from digests the files that have just been read, and adds the rest.
// If a path hangs, the reading has that error and nothing else.
func read(it item, digests *digestCache) *reading {
	key := fmt.Sprintf("read\x00%s\x00%t", it.path, it.envFile)
	r, err := pathguard.Do(context.Background(), key, func(visit func(string)) (*reading, error) {
		return readUnguarded(it, digests, visit), nil
	})
	if err != nil {
		return &reading{contents: &contents{err: err}, asOf: time.Now()}
	}
	return r
}

func readUnguarded(it item, digests *digestCache, visit func(string)) *reading {
	r := &reading{
		visit:    visit,
		contents: &contents{values: make(map[string]string)}, asOf: time.Now(), interests: make(map[string]*interest),
		digests: digests, entries: maxEntries, bytes: maxTotalSize, spareWatches: maxSpareWatches,
	}
	if it.envFile {
		r.follow("/", it.path)
		r.visit(it.path)
		file, err := envfile.Read(it.path)
		r.values, r.references, r.err = file.Vars, file.References, err
		return r
	}
	r.glob("/", strings.Split(strings.TrimPrefix(it.path, "/"), "/"), false)
	if err := r.overBudget(); err != nil {
		r.values = map[string]string{it.path: r.noteUnreadable(it.path, overLimit, err)}
	}
	r.sorted = plan.PairsOf(r.values)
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

func (r *reading) noteUnreadable(path, state string, cause error) string {
	cause = phrase.WithoutPath(cause)
	if r.err == nil && process.IsShortage(cause) {
		r.err = fmt.Errorf("cannot read %q: %w", path, cause) // our own trouble is no change to the file
	}
	if r.unreadable == nil {
		r.unreadable = fmt.Errorf("changes to %q will not be noticed: %w", path, cause)
	}
	return state
}

// glob digests what the remaining elements of a pattern match below dir. As in
// a shell, a wildcard does not match a leading dot.
func (r *reading) glob(dir string, elements []string, matched bool) {
	wild := slices.IndexFunc(elements, func(element string) bool { return strings.ContainsAny(element, `*?[\`) })
	if wild < 0 {
		path := filepath.Join(dir, filepath.Join(elements...))
		r.digestPath(path, r.follow("/", path), !matched, nil)
		return
	}
	dir = filepath.Join(dir, filepath.Join(elements[:wild]...))
	names, err := r.list(r.follow("/", dir), elements[wild])
	if err != nil && !isMissing(err) {
		r.values[dir] = r.noteUnreadable(dir, unreadable, err)
	}
	for _, name := range names {
		if ok, _ := filepath.Match(elements[wild], name); ok && (name[0] != '.' || elements[wild][0] == '.') {
			r.glob(filepath.Join(dir, name), elements[wild+1:], true)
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
	r.visit(dir)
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
func (r *reading) digestPath(path, target string, named bool, ancestors []string) {
	r.visit(path)
	switch info, err := os.Stat(path); {
	case r.entries < 0 || r.bytes < 0:
	case isMissing(err):
		if named {
			r.values[path] = missing
		}
	case err != nil:
		r.values[path] = r.noteUnreadable(path, unreadable, err)
	case info.IsDir() && !slices.Contains(ancestors, target):
		names, err := r.list(target, everyName)
		if err != nil {
			r.values[path] = r.noteUnreadable(path, unreadable, err)
		}
		for _, name := range names {
			r.digestPath(filepath.Join(path, name), r.follow(target, name), false, append(ancestors, target))
		}
	case info.Size() > maxFileSize && info.Mode().IsRegular():
		r.values[path] = r.noteUnreadable(path, overLimit, fmt.Errorf("it is %w", &textfile.TooLargeError{Limit: maxFileSize}))
	case named || info.Mode().IsRegular():
		if r.values[path], err = r.digest(path, target); err != nil {
			r.values[path] = r.noteUnreadable(path, unreadable, err)
		}
	}
}

func (r *reading) digest(path, target string) (string, error) {
	d, known := r.digests.get(target)
	var err error
	if !known {
		d, err = r.hash(path)
	}
	if err == nil {
		r.digests.put(target, d)
	}
	if d.asOf.Before(r.asOf) {
		r.asOf = d.asOf
	}
	r.bytes -= d.size
	return d.sum, err
}

func (r *reading) hash(path string) (digest, error) {
	d := digest{asOf: time.Now()}
	file, err := textfile.OpenRegular(path)
	if err != nil {
		return d, err
	}
	defer file.Close()
	_ = file.SetReadDeadline(time.Now().Add(readTimeout)) // ordinary files take none, and need none
	if r.buffer == nil {
		r.buffer = make([]byte, 32<<10)
	}
	hash := sha256.New()
	progress := writerFunc(func(piece []byte) (int, error) {
		r.visit(path) // a large file on a slow network does not hang
		return hash.Write(piece)
	})
	d.size, err = io.CopyBuffer(progress, io.LimitReader(file, maxFileSize), r.buffer)
	d.sum = hex.EncodeToString(hash.Sum(nil))
	return d, err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(piece []byte) (int, error) { return f(piece) }

// needsOwnWatch reports whether to watch a file that its directory's watch
// covers, which does not see a write through another name. Any file may come to
// have one, but watches are scarce: past the spare ones, it must have one now.
func (r *reading) needsOwnWatch(path string) bool {
	if r.spareWatches--; r.spareWatches >= 0 {
		return true
	}
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_NLINK, &st)
	mayBeMounted := (st.Attributes|^st.Attributes_mask)&unix.STATX_ATTR_MOUNT_ROOT != 0 // before Linux 5.8, any may be
	return err != nil || st.Nlink > 1 || mayBeMounted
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
		r.visit(next)
		info, err := os.Lstat(next)
		if err == nil && info.IsDir() && len(rest) > 0 {
			dir = r.interestIn(next, moveEvents).path
			continue
		}
		parent := r.interestIn(dir, entryEvents)
		if !parent.covers(name) {
			parent.names[name] = true
		}
		if err == nil && info.Mode().IsRegular() && (parent.names[name] || r.needsOwnWatch(next)) {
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
