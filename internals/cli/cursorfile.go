package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// cursorFile is the CLI's state file, which upstream's CLI reads too.
type cursorFile struct {
	BySocket map[string]cursors `json:"pebble"`
}

// cursorPlace is somewhere to keep a cursorFile.
type cursorPlace struct {
	path string
	// isShared is true if other users may be able to plant a file or a link at the path.
	isShared bool
}

// cursorPlaces returns the places in order of preference. A container's user often has no
// home that it can write to, and an image that is built from scratch has no /tmp either.
func cursorPlaces() (places []cursorPlace) {
	config := os.Getenv("XDG_CONFIG_HOME")
	if home := os.Getenv("HOME"); config == "" && home != "" {
		config = filepath.Join(home, ".config")
	}
	if config != "" {
		places = append(places, cursorPlace{path: filepath.Join(config, "pebble", "cli.json")})
	}
	name := fmt.Sprintf(".pebble.cli-%d.json", os.Geteuid())
	for _, dir := range []string{filepath.Dir(client.SocketPath()), os.TempDir()} {
		places = append(places, cursorPlace{path: filepath.Join(dir, name), isShared: true})
	}
	return places
}

// readCursors returns this daemon's cursors from the file that was written last, since a home that has
// become read-only may still hold older ones. A damaged file is an error only if no other has them.
func readCursors() (latest cursors, err error) {
	var newest time.Time
	var damage error
	for _, place := range cursorPlaces() {
		file, written, err := place.read()
		if damage == nil && err != nil {
			damage = fmt.Errorf("cannot read %q: %w", place.path, phrase.WithoutPath(err))
		}
		if entry, ok := file.BySocket[client.SocketPath()]; ok && !written.Before(newest) {
			latest, newest = entry, written
		}
	}
	if newest.IsZero() {
		return cursors{}, damage
	}
	return latest, nil
}

// updateCursors edits the cursors on disk. It reads them afresh, since a
// listing may have waited for a long time.
func updateCursors(edit func(*cursors)) error {
	entry, _ := readCursors() // a damaged file is replaced
	edit(&entry)
	var failures []string
	for _, place := range cursorPlaces() {
		err := place.save(entry)
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Sprintf("%q (%v)", place.path, phrase.WithoutPath(err)))
	}
	return fmt.Errorf("cannot record what has been listed: cannot write %s; set XDG_CONFIG_HOME to a writable directory",
		phrase.Join(failures, "or"))
}

// read returns the file and when it was written. One that is missing, out of reach or not to be trusted is empty.
func (p cursorPlace) read() (cursorFile, time.Time, error) {
	flags := os.O_RDONLY
	if p.isShared {
		flags |= syscall.O_NOFOLLOW | syscall.O_NONBLOCK // a planted FIFO must not hang the command
	}
	opened, err := os.OpenFile(p.path, flags, 0)
	if err != nil {
		return cursorFile{}, time.Time{}, nil // if it matters, save reports the cause
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err != nil {
		return cursorFile{}, time.Time{}, err
	}
	if p.isShared && !isPrivateFile(info) {
		return cursorFile{}, time.Time{}, nil
	}
	var file cursorFile
	data, err := io.ReadAll(opened)
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil {
		return cursorFile{}, time.Time{}, err
	}
	return file, info.ModTime(), nil
}

// isPrivateFile reports whether only this user can have made a file, named it and written to it.
func isPrivateFile(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	return info.Mode().IsRegular() && int(stat.Uid) == os.Geteuid() && stat.Nlink == 1 && info.Mode()&0o022 == 0
}

// save renames a new file into the place, so it neither follows what is there nor takes on its mode.
func (p cursorPlace) save(entry cursors) error {
	file, _, _ := p.read() // for the cursors of other daemons
	if file.BySocket == nil {
		file.BySocket = map[string]cursors{}
	}
	file.BySocket[client.SocketPath()] = entry

	dir := filepath.Dir(p.path)
	if !p.isShared {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	pending, err := renameio.NewPendingFile(p.path, renameio.WithTempDir(dir), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // it only removes a file that was not renamed
	if err := json.NewEncoder(pending).Encode(file); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
