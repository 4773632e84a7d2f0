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
	"slices"
	"syscall"
)

const (
	// The file is compacted when it passes twice its useful size plus this.
	compactSlack = 512 << 10
	// maxFileSize is above twice the most that changes, notices and history can hold.
	maxFileSize = 512 << 20
	// lineOverhead is about what a line adds to a record's table, key and value.
	lineOverhead = 64
)

// journal is the file. One goroutine at a time may use it.
type journal struct {
	path      string
	file      *os.File // nil until there is one
	size      int64    // where the next line goes
	compactAt int64
	sync      func(*os.File) error

	readOnly      bool // file could not be opened for writing
	hasExtraBytes bool // there may be bytes past size
	damaged       bool // file must be kept as it is, and replaced
	dirSynced     bool // file's name is known to be durable
}

// open reads the file. It returns fs.ErrNotExist if there is none.
func (j *journal) open() (contents, error) {
	// O_NONBLOCK, in case it is a FIFO.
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

// append adds lines, or leaves the file as it was.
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

// commit is append, and makes the file durable. If wanted then returns false, the lines are taken back.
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
		_ = j.sync(j.file) // the first error is the one to report
		return err
	}
	_ = j.seal() // the records are safe without it
	return nil
}

// rollBack cuts the file to size. If it cannot, prepare tries again.
func (j *journal) rollBack(size int64) {
	j.size = size
	j.hasExtraBytes = j.file.Truncate(size) != nil
}

// seal records the length in the header, so that a reader notices a shorter file.
func (j *journal) seal() error {
	_, err := j.file.WriteAt(header(j.size), 0)
	return err
}

// prepare makes sure that path is a sound, writable file that ends at size.
func (j *journal) prepare() error {
	if j.file == nil {
		return j.replace(nil)
	}
	switch info, err := os.Stat(j.path); {
	case errors.Is(err, fs.ErrNotExist):
		return j.compact() // it was deleted, but we still have it open
	case err != nil:
		return err
	case !j.is(info):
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

func (j *journal) is(other fs.FileInfo) bool {
	info, err := j.file.Stat()
	return err == nil && os.SameFile(info, other)
}

func (j *journal) bloated() bool { return j.size > j.compactAt }

// compact replaces the file with one that has a line for each live record.
func (j *journal) compact() error {
	j.compactAt = max(j.compactAt, j.size+compactSlack) // should this fail, not again too soon
	data, err := readAll(j.file)
	if err != nil {
		return err
	}
	c := parse(data[:min(j.size, int64(len(data)))])
	j.damaged = j.damaged || c.damage != "" || c.newer != nil
	var lines []byte
	for _, id := range slices.SortedFunc(maps.Keys(c.values), func(a, b id) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.key, b.key))
	}) {
		if lines, err = appendRecords(lines, Record{id.table, id.key, c.values[id]}); err != nil {
			return err
		}
	}
	return j.replace(lines)
}

// replace puts a new file at path in one step, so no crash leaves half of one.
// The temporary name is fixed, so that crashes do not litter the directory.
func (j *journal) replace(lines []byte) (err error) {
	temp := j.path + ".new"
	_ = os.Remove(temp) // what a crash left, if anything
	file, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_, _ = file.Close(), os.Remove(temp)
		}
	}()
	size := int64(len(header(0)) + len(lines))
	if _, err := file.Write(append(header(size), lines...)); err != nil {
		return err
	}
	if j.file != nil { // a first file has nothing to lose, and the daemon is starting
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

// asideName returns the name that the damaged file has, or is to have.
func (j *journal) asideName() string {
	name := j.path + ".damaged"
	for n := 2; ; n++ {
		if info, err := os.Lstat(name); err != nil || j.is(info) {
			return name
		}
		name = fmt.Sprintf("%s.damaged.%d", j.path, n)
	}
}

// setAside gives the damaged file its second name. A link is better than a
// rename, as there is then no moment with nothing at path.
func (j *journal) setAside() error {
	name := j.asideName()
	err := os.Link(j.path, name)
	if err == nil || errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Rename(j.path, name)
}

func (j *journal) syncDir() error {
	if j.dirSynced {
		return nil
	}
	dir, err := os.Open(filepath.Dir(j.path))
	if err != nil {
		return err
	}
	// Some file systems cannot sync a directory, and say EINVAL.
	if err = j.sync(dir); errors.Is(err, syscall.EINVAL) {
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
	return errors.Join(j.seal(), j.file.Close())
}
