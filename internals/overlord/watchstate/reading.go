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
	"github.com/pebble/pebble/internals/safepath"
	"github.com/pebble/pebble/internals/textfile"
)

// This file reads one item, such as an env file or a pattern of "watch". It computes a digest of each file
// that a pattern matches. It also notes every path on the way as an interest: a place where a change could
// alter the result, and which must therefore be watched.

// The limits on one item of "watch". The manual states each of them, so update it if one changes.
const (
	maxFileSize  = 64 << 20
	maxTotalSize = 256 << 20
	maxEntries   = 10000
	// maxSpareWatches is how many files get a watch of their own as a precaution. See needsOwnWatch.
	maxSpareWatches = 1000
	maxSymlinks     = 40
	// readTimeout applies to the rare regular files, as in /proc, on which a read can block.
	readTimeout = 2 * time.Second
)

// The states that stand in for the digest of a file that was not read. Their text must not change between
// releases: it goes into the hash of a service's config, and a process whose hash differs from the plan's
// counts as out of date.
const (
	missing    = "missing"
	unreadable = "unreadable"
	overLimit  = "over-limit"
)

// everyName is the pattern for all of a directory's entries.
const everyName = "*"

// reading is the work and the result of reading one item's files once.
type reading struct {
	*contents
	// asOf says how fresh the reading is: it includes every write that was made before this time.
	asOf time.Time
	// interests is keyed by real path, which is a path with its symlinks resolved.
	interests map[string]*interest
	// references has the values of an env file that refer to an earlier line.
	references []envfile.Reference

	// visit must be called with each path before it is touched, so that pathguard can name a path that hangs.
	visit   func(path string)
	digests *digestCache
	buffer  []byte
	// These count down from maxEntries, maxTotalSize and maxSpareWatches, and go negative past the limit.
	entries, bytes, spareWatches int64
}

// digest is the hash of a file, with the number of bytes that were read and the time at which reading began.
type digest struct {
	sum  string
	size int64
	asOf time.Time
}

// digestCache has the digests that one pass, or round of reading, has computed, by real path. It saves
// hashing a file again when several items match it.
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

// read reads an item. It reuses the digests in the cache, and adds those that it computes. If a path hangs,
// the reading has that error and nothing else.
func read(it item, digests *digestCache) *reading {
	key := fmt.Sprintf("read\x00%s\x00%d", it.path, it.kind)
	r, err := pathguard.Do(context.Background(), key, func(visit func(string)) (*reading, error) {
		return readUnguarded(it, digests, visit), nil
	})
	if err != nil {
		return &reading{contents: &contents{err: err}, asOf: time.Now()}
	}
	return r
}

func newReading(digests *digestCache, visit func(string)) *reading {
	return &reading{
		contents:     &contents{values: make(map[string]string)},
		asOf:         time.Now(),
		interests:    make(map[string]*interest),
		visit:        visit,
		digests:      digests,
		entries:      maxEntries,
		bytes:        maxTotalSize,
		spareWatches: maxSpareWatches,
	}
}

// readUnguarded is read without the protection against paths that hang.
func readUnguarded(it item, digests *digestCache, visit func(string)) *reading {
	if it.kind == copySource || it.kind == variableFile {
		return readCopy(it, visit)
	}
	r := newReading(digests, visit)
	if it.kind == declaredPath {
		r.noteDeclared(it.path)
		return r
	}
	if it.kind == envFile {
		r.follow("/", it.path)
		r.visit(it.path)
		file, err := envfile.Read(it.path)
		r.values = file.Vars
		r.references = file.References
		r.err = err
		return r
	}
	r.glob("/", strings.Split(strings.TrimPrefix(it.path, "/"), "/"), false)
	if err := r.overBudget(); err != nil {
		r.values = map[string]string{it.path: r.noteUnreadable(it.path, overLimit, err)}
	}
	r.sorted = plan.PairsOf(r.values)
	return r
}

// overBudget returns an error if the reading has passed the limit on files or on bytes.
func (r *reading) overBudget() error {
	switch {
	case r.entries < 0:
		return fmt.Errorf("it has more than the limit of %d files", maxEntries)
	case r.bytes < 0:
		return fmt.Errorf("its files together are %w", &textfile.TooLargeError{Limit: maxTotalSize})
	}
	return nil
}

// noteUnreadable records why a path could not be read, and returns state for the caller to use as its digest.
func (r *reading) noteUnreadable(path, state string, cause error) string {
	cause = phrase.WithoutPath(cause)
	if r.err == nil && process.IsShortage(cause) {
		// The daemon is short of descriptors or memory. That must fail the reading, or it would look like a
		// change to the file.
		r.err = fmt.Errorf("cannot read %q: %w", path, cause)
	}
	if r.unreadable == nil {
		r.unreadable = fmt.Errorf("changes to %q will not be noticed: %w", path, cause)
	}
	return state
}

// glob digests the files that the remaining elements of a pattern match below dir. matched is true once a
// wildcard has been matched on the way. As in a shell, a wildcard does not match a leading dot.
func (r *reading) glob(dir string, elements []string, matched bool) {
	wild := slices.IndexFunc(elements, func(element string) bool { return strings.ContainsAny(element, `*?[\`) })
	if wild < 0 {
		path := filepath.Join(dir, filepath.Join(elements...))
		r.digestPath(path, r.follow("/", path), !matched, nil)
		return
	}
	dir = filepath.Join(dir, filepath.Join(elements[:wild]...))
	names, err := r.list(r.follow("/", dir), elements[wild])
	if err != nil && !safepath.IsMissing(err) {
		r.values[dir] = r.noteUnreadable(dir, unreadable, err)
	}
	for _, name := range names {
		matches, _ := filepath.Match(elements[wild], name)
		isHidden := name[0] == '.' && elements[wild][0] != '.'
		if matches && !isHidden {
			r.glob(filepath.Join(dir, name), elements[wild+1:], true)
		}
	}
}

// list returns the sorted names in a directory, and records an interest in the entries that match pattern. It
// leaves out names that begin with "..", such as "..data". Kubernetes keeps the versions of a volume under
// such names, which change even when no file does.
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

// digestPath records the digest of a file, or of all the files below a directory. target is path with its
// symlinks resolved, and ancestors has the real directories above it, to stop a loop of symlinks. named is
// true if the layer gave this very path. Only such a path is recorded when it is missing, or is not a regular
// file.
func (r *reading) digestPath(path, target string, named bool, ancestors []string) {
	r.visit(path)
	info, err := os.Stat(path)
	switch {
	case r.entries < 0 || r.bytes < 0:
	case safepath.IsMissing(err):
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
		tooLarge := fmt.Errorf("it is %w", &textfile.TooLargeError{Limit: maxFileSize})
		r.values[path] = r.noteUnreadable(path, overLimit, tooLarge)
	case named || info.Mode().IsRegular():
		r.values[path], err = r.digest(path, target)
		if err != nil {
			r.values[path] = r.noteUnreadable(path, unreadable, err)
		}
	}
}

// digest returns the hash of a file, from the pass's cache if possible, and counts its size against the
// budget.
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
	// This fails for an ordinary file, which needs no deadline.
	_ = file.SetReadDeadline(time.Now().Add(readTimeout))
	if r.buffer == nil {
		r.buffer = make([]byte, 32<<10)
	}
	hash := sha256.New()
	progress := writerFunc(func(piece []byte) (int, error) {
		// Report progress, so that a large file on a slow network does not count as hung.
		r.visit(path)
		return hash.Write(piece)
	})
	d.size, err = io.CopyBuffer(progress, io.LimitReader(file, maxFileSize), r.buffer)
	d.sum = hex.EncodeToString(hash.Sum(nil))
	return d, err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(piece []byte) (int, error) { return f(piece) }

// needsOwnWatch reports whether a file needs a watch of its own, although its directory is watched. The
// directory's watch does not see a write through another name, such as a hard link or a bind mount. Any file
// may get such a name later, so the first maxSpareWatches files all get a watch. Watches are scarce, so a
// further file gets one only if it may have another name already.
func (r *reading) needsOwnWatch(path string) bool {
	r.spareWatches--
	if r.spareWatches >= 0 {
		return true
	}
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_NLINK, &st)
	// Before Linux 5.8 the kernel does not report this attribute, so any file may be a mount point.
	mayBeMounted := (st.Attributes|^st.Attributes_mask)&unix.STATX_ATTR_MOUNT_ROOT != 0
	return err != nil || st.Nlink > 1 || mayBeMounted
}

// interestIn adds events to the interest in a path, which it creates if necessary, and returns that interest.
func (r *reading) interestIn(path string, events uint32) *interest {
	if r.interests[path] == nil {
		r.interests[path] = newInterest(path)
	}
	r.interests[path].events |= events
	return r.interests[path]
}

// follow resolves the symlinks in path, starting from the real directory dir, and returns the real path. It
// records an interest in each step on the way and in the final name, whether or not that exists.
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
		if err == nil && info.Mode().IsRegular() {
			if parent.names[name] || r.needsOwnWatch(next) {
				// A watch on the file itself also sees writes through a bind mount or a hard link.
				r.interestIn(next, writeEvents)
			}
		}
		if err != nil || info.Mode()&fs.ModeSymlink == 0 || links == maxSymlinks {
			return filepath.Join(next, filepath.Join(rest...))
		}
		link, err := os.Readlink(next)
		if err != nil {
			return next
		}
		r.noteLink(next, link)
		links++
		if filepath.IsAbs(link) {
			dir = "/"
		}
		rest = append(strings.Split(link, "/"), rest...)
	}
	return dir
}
