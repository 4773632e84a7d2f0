package cli

// This file stores the cursors, which mark how far a user has read notices and warnings, in a file for
// each user. It tries the user's config directory first, and falls back to shared directories, where it
// must not trust what other users have put there.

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

// cursorFile is the content of the CLI's state file. Upstream Pebble's CLI reads the same file.
type cursorFile struct {
	// BySocket has the cursors of each daemon, by the path of its socket.
	BySocket map[string]cursors `json:"pebble"`
}

// cursorPlace is a path at which a cursorFile may be kept.
type cursorPlace struct {
	path string
	// isShared is true if other users may be able to plant a file or a link at the path.
	isShared bool
}

// cursorPlaces returns the places for the file, in order of preference. There are several because a
// container's user often has no writable home, and an image that is built from scratch has no /tmp either.
func cursorPlaces() (places []cursorPlace) {
	config := os.Getenv("XDG_CONFIG_HOME")
	home := os.Getenv("HOME")
	if config == "" && home != "" {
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

// readCursors returns this daemon's cursors from the file that was written last, because a home that has
// become read-only may still hold older cursors. A damaged file is an error only if no other file has this
// daemon's cursors.
func readCursors() (latest cursors, err error) {
	var newest time.Time
	var damage error
	for _, place := range cursorPlaces() {
		file, written, err := place.read()
		if damage == nil && err != nil {
			damage = fmt.Errorf("cannot read %q: %w", place.path, phrase.WithoutPath(err))
		}
		if entry, ok := file.BySocket[client.SocketPath()]; ok && !written.Before(newest) {
			latest = entry
			newest = written
		}
	}
	if newest.IsZero() {
		return cursors{}, damage
	}
	return latest, nil
}

// updateCursors edits this daemon's cursors, and saves them in the first place that can be written. It
// reads them afresh, because a listing may have waited for a long time since it last read them.
func updateCursors(edit func(*cursors)) error {
	// The error is ignored, so that a damaged file is replaced.
	entry, _ := readCursors()
	edit(&entry)
	var failures []string
	for _, place := range cursorPlaces() {
		err := place.save(entry)
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Sprintf("%q (%v)", place.path, phrase.WithoutPath(err)))
	}
	return fmt.Errorf(
		"cannot record what has been listed: cannot write %s; set XDG_CONFIG_HOME to a writable directory",
		phrase.Join(failures, "or"))
}

// read returns the file's content, and when it was written. A file that is missing, cannot be opened, or
// may have been planted by another user is treated as empty.
func (p cursorPlace) read() (cursorFile, time.Time, error) {
	flags := os.O_RDONLY
	if p.isShared {
		// Do not follow a link that another user has planted, and do not hang on opening a planted FIFO.
		flags |= syscall.O_NOFOLLOW | syscall.O_NONBLOCK
	}
	opened, err := os.OpenFile(p.path, flags, 0)
	if err != nil {
		// If the failure matters, saving the file will fail too, and will report the cause.
		return cursorFile{}, time.Time{}, nil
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

// isPrivateFile reports whether only this user can have created a file, given it its name and written to
// it. A second hard link would mean that someone else may have linked the file here.
func isPrivateFile(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	return info.Mode().IsRegular() && int(stat.Uid) == os.Geteuid() && stat.Nlink == 1 && info.Mode()&0o022 == 0
}

// save stores this daemon's cursors. It writes a new file and renames it into place, so it neither follows
// a link at that path nor inherits the mode of a file there.
func (p cursorPlace) save(entry cursors) error {
	// The file may hold the cursors of other daemons, which are kept.
	file, _, _ := p.read()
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
	// Cleanup removes the temporary file only if it was not renamed.
	defer func() { _ = pending.Cleanup() }()
	if err := json.NewEncoder(pending).Encode(file); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
