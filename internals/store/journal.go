package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pebble/pebble/internals/sorting"
)

const (
	// compactSlack is how much the file may grow, beyond twice the size of its live records, before it is
	// compacted.
	compactSlack = 512 << 10
	// maxFileSize is the largest file that is read. It is more than twice the most that changes, notices and
	// history can hold.
	maxFileSize = 512 << 20
	// lineOverhead is about what a line adds to a record's table, key and value.
	lineOverhead = 64
)

// journal is the open state file. Only one goroutine at a time may use it.
type journal struct {
	path string
	// file is nil until the state file exists.
	file *os.File
	// size is the length of the valid part of the file, and so the offset of the next line.
	size int64
	// compactAt is the size above which the file should be compacted.
	compactAt int64
	// sync is (*os.File).Sync, which tests replace.
	sync func(*os.File) error

	// readOnly is true if the file could not be opened for writing. The next write tries again.
	readOnly bool
	// hasExtraBytes is true if there may be bytes past size, which must be cut off before the next write.
	hasExtraBytes bool
	// damaged is true if the file must be set aside unchanged, and replaced with a new one.
	damaged bool
	// dirSynced is true if the directory has been synced, so that the file's name survives a power cut.
	dirSynced bool
}

// open reads the file. It returns fs.ErrNotExist if there is none.
func (j *journal) open() (contents, error) {
	// O_NONBLOCK keeps the open from blocking if the path is a FIFO.
	file, err := os.OpenFile(j.path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.readOnly = true
		file, err = os.OpenFile(j.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if err != nil {
		return contents{}, err
	}
	data, err := readAll(file)
	c := parse(data)
	if err := cmp.Or(err, c.newer); err != nil {
		_ = file.Close()
		return contents{}, err
	}
	j.file = file
	j.size = c.size
	j.hasExtraBytes = c.size < int64(len(data))
	j.damaged = c.damage != ""
	for id, value := range c.values {
		j.compactAt += 2 * int64(len(id.table)+len(id.key)+len(value)+lineOverhead)
	}
	return c, nil
}

// readAll reads a regular file of at most maxFileSize bytes from its start, whatever the file's offset.
func readAll(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFileSize:
		return nil, fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, info.Size()), data)
	return data, err
}

// append adds lines to the file. If that fails, it leaves the file as it was.
func (j *journal) append(lines []byte) error {
	if err := j.prepare(); err != nil {
		return err
	}
	if _, err := j.file.WriteAt(lines, j.size); err != nil {
		j.rollBack(j.size)
		return err
	}
	j.size += int64(len(lines))
	return nil
}

// commit appends lines and syncs the file. It then calls wanted, and takes the lines back if that returns
// false, because the caller has stopped waiting and has reported a failure.
func (j *journal) commit(lines []byte, wanted func() bool) error {
	if err := j.append(lines); err != nil {
		return err
	}
	err := j.sync(j.file)
	if err == nil {
		err = j.syncDir()
	}
	if err == nil && !wanted() {
		err = errStuck
	}
	if err != nil {
		j.rollBack(j.size - int64(len(lines)))
		// Any error here is ignored, as the first error is the one to report.
		_ = j.sync(j.file)
		return err
	}
	// The records are durable even if the header cannot be updated.
	_ = j.recordLength()
	return nil
}

// rollBack cuts the file to size. If it cannot, prepare tries again.
func (j *journal) rollBack(size int64) {
	j.size = size
	j.hasExtraBytes = j.file.Truncate(size) != nil
}

// recordLength writes the file's length into its header, so that a reader notices if the file is cut short.
func (j *journal) recordLength() error {
	_, err := j.file.WriteAt(header(j.size), 0)
	return err
}

// prepare makes sure that the file at j.path is undamaged and writable, and ends at j.size.
func (j *journal) prepare() error {
	if j.file == nil {
		return j.replace(nil)
	}
	info, err := os.Stat(j.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// The file was deleted, but we still have it open, so it can be written anew from its contents.
		return j.compact()
	case err != nil:
		return err
	case !j.isSameFile(info):
		return errors.New("another file has taken its place")
	case j.damaged, info.Size() < j.size:
		j.damaged = true
		return j.compact()
	}
	if j.readOnly {
		file, err := os.OpenFile(j.path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		_ = j.file.Close()
		j.file = file
		j.readOnly = false
	}
	if j.hasExtraBytes {
		if err := j.file.Truncate(j.size); err != nil {
			return err
		}
		j.hasExtraBytes = false
	}
	return nil
}

func (j *journal) isSameFile(other fs.FileInfo) bool {
	info, err := j.file.Stat()
	return err == nil && os.SameFile(info, other)
}

func (j *journal) needsCompaction() bool { return j.size > j.compactAt }

// compact replaces the file with one that has a line for each live record.
func (j *journal) compact() error {
	// If this attempt fails, do not try again until the file has grown further.
	j.compactAt = max(j.compactAt, j.size+compactSlack)
	data, err := readAll(j.file)
	if err != nil {
		return err
	}
	c := parse(data[:min(j.size, int64(len(data)))])
	j.damaged = j.damaged || c.damage != "" || c.newer != nil
	var lines []byte
	for _, id := range sorting.Sorted(maps.Keys(c.values), func(a, b id) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.key, b.key))
	}) {
		lines, err = appendRecords(lines, Record{id.table, id.key, c.values[id]})
		if err != nil {
			return err
		}
	}
	return j.replace(lines)
}

// replace puts a new file with the given lines at j.path in one step, so that no crash leaves half a file.
// The temporary name is always the same, so that crashes do not litter the directory.
func (j *journal) replace(lines []byte) (err error) {
	temp := j.path + ".new"
	// A crash may have left a temporary file behind.
	_ = os.Remove(temp)
	file, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			_ = os.Remove(temp)
		}
	}()
	size := int64(len(header(0)) + len(lines))
	if _, err := file.Write(append(header(size), lines...)); err != nil {
		return err
	}
	// The very first file is not synced: it replaces nothing that could be lost, and the daemon is starting.
	if j.file != nil {
		if err := j.sync(file); err != nil {
			return err
		}
	}
	if j.damaged {
		if err := j.setAside(); err != nil {
			return err
		}
	}
	if err := os.Rename(temp, j.path); err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close()
	}
	*j = journal{path: j.path, sync: j.sync, file: file, size: size, compactAt: 2*size + compactSlack}
	return nil
}

// asideName returns the name under which the damaged file is kept, or will be: the first that is free, or
// that is a link to the file already.
func (j *journal) asideName() string {
	name := j.path + ".damaged"
	for n := 2; ; n++ {
		if info, err := os.Lstat(name); err != nil || j.isSameFile(info) {
			return name
		}
		name = fmt.Sprintf("%s.damaged.%d", j.path, n)
	}
}

// setAside keeps the damaged file under its asideName. It prefers a hard link to a rename, so that there is
// no moment with nothing at j.path.
func (j *journal) setAside() error {
	name := j.asideName()
	err := os.Link(j.path, name)
	if err == nil || errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Rename(j.path, name)
}

// syncDir makes the file's name durable, unless that has been done already.
func (j *journal) syncDir() error {
	if j.dirSynced {
		return nil
	}
	dir, err := os.Open(filepath.Dir(j.path))
	if err != nil {
		return err
	}
	// Some file systems cannot sync a directory, and say EINVAL.
	err = j.sync(dir)
	if errors.Is(err, syscall.EINVAL) {
		err = nil
	}
	j.dirSynced = err == nil
	return errors.Join(err, dir.Close())
}

func (j *journal) close() error {
	switch {
	case j.file == nil:
		return nil
	case j.readOnly || j.damaged:
		return j.file.Close()
	case j.hasExtraBytes:
		j.rollBack(j.size)
	}
	return errors.Join(j.recordLength(), j.file.Close())
}
