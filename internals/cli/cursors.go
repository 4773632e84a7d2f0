package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

// cursors mark how far this user has read one daemon's notices and warnings.
type cursors struct {
	NoticesListed  time.Time `json:"notices-last-listed"`
	NoticesOkayed  time.Time `json:"notices-last-okayed"`
	WarningsListed time.Time `json:"warnings-last-listed"`
	WarningsOkayed time.Time `json:"warnings-last-okayed"`
}

// cursorFile is the CLI's state file, which upstream's CLI reads too.
type cursorFile struct {
	BySocket map[string]cursors `json:"pebble"`
}

func cursorPath() string {
	dir := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
	return filepath.Join(dir, "pebble", "cli.json")
}

// readCursorFile returns an empty file in place of one that it cannot use.
func readCursorFile() (cursorFile, error) {
	var file cursorFile
	data, err := os.ReadFile(cursorPath())
	if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cursorFile{}, fmt.Errorf("cannot read %q: %w", cursorPath(), phrase.WithoutPath(err))
	}
	return file, nil
}

// loadCursors never fails: at worst, old notices are shown again.
func (a *app) loadCursors() cursors {
	file, err := readCursorFile()
	a.warn(err)
	return file.BySocket[client.SocketPath()]
}

// updateCursors edits the cursors on disk. It reads them afresh, since a
// listing may have waited for a long time.
func updateCursors(edit func(*cursors)) error {
	file, _ := readCursorFile() // a damaged file is replaced
	if file.BySocket == nil {
		file.BySocket = map[string]cursors{}
	}
	entry := file.BySocket[client.SocketPath()]
	edit(&entry)
	file.BySocket[client.SocketPath()] = entry

	path := cursorPath()
	data, err := json.Marshal(file)
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o700)); err == nil {
		err = renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", path, phrase.WithoutPath(err))
	}
	return nil
}

// markListed records a listing for "pebble okay". The listing itself has
// succeeded, so a failure here is only remarked on.
func (a *app) markListed(edit func(*cursors)) { a.warn(updateCursors(edit)) }

// remindOfWarnings tells a person, never a script, of warnings not yet listed.
func (a *app) remindOfWarnings() {
	latest := a.client.LatestWarning()
	if latest.IsZero() || !isTerminal(a.stderr) {
		return
	}
	file, _ := readCursorFile() // then nothing has been listed
	if latest.After(file.BySocket[client.SocketPath()].WarningsListed) {
		a.remark("WARNING: There are new warnings. See 'pebble warnings'.")
	}
}

var okayCommand = command{
	name: "okay", local: true,
	summary: "Acknowledge the notices and warnings that were last listed",
	details: "They are left out of your later listings, until they occur again.",
	example: "pebble warnings && pebble okay --warnings",
	setup: func(a *app, flags *flagSet) action {
		onlyWarnings := flags.Bool("warnings", false, "acknowledge only the warnings")
		return func(context.Context, []string) error {
			switch listed := a.loadCursors(); {
			case listed.WarningsListed.IsZero() && *onlyWarnings:
				return errors.New(`no warnings have been listed: try "pebble warnings"`)
			case listed.WarningsListed.IsZero() && listed.NoticesListed.IsZero():
				return errors.New(`no notices or warnings have been listed: try "pebble notices" or "pebble warnings"`)
			}
			return updateCursors(func(c *cursors) {
				c.WarningsOkayed = c.WarningsListed
				if !*onlyWarnings {
					c.NoticesOkayed = c.NoticesListed
				}
			})
		}
	},
}
