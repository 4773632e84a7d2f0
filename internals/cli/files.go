package cli

// This file has the commands that list, make and remove files on the daemon's machine. transfer.go has push
// and pull.

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/pebble/pebble/client"
)

// fileData is a file as --format prints it. Unlike the API, it leaves out a user's or group's name that is
// not known. GroupID is repeated only to keep the keys in order.
type fileData struct {
	client.FileInfo
	User    string `json:"user,omitempty"`
	GroupID int    `json:"group-id"`
	Group   string `json:"group,omitempty"`
}

var lsCommand = command{
	name: "ls", usage: "PATH", minArgs: 1, maxArgs: 1, output: withFormatAndTimes,
	summary: "List files on the daemon's machine",
	details: `PATH is absolute. Its last element may be a pattern, with "*", "?" or "[".`,
	example: "pebble ls -l '/etc/nginx/*.conf'",
	setup: func(a *app, flags *flagSet) action {
		long := flags.BoolP("long", "l", false, "show the mode, owner, size and time too")
		itself := flags.BoolP("directory", "d", false, "list a directory itself, not its entries")
		return func(ctx context.Context, args []string) error {
			filter, err := splitPattern(args[0])
			if err != nil {
				return err
			}
			// -d is not passed on with a pattern. A matching directory is already listed as itself, and not
			// by its entries.
			filter.Itself = *itself && filter.Pattern == ""
			files, err := a.client.ListFiles(ctx, filter)
			if err != nil {
				return err
			} else if *long && a.format == formatText {
				return a.printFiles(files)
			}
			data := mapped(files, func(f client.FileInfo) fileData {
				return fileData{f, f.User, f.GroupID, f.Group}
			})
			return printList(a, "files", data, "", func() {
				for _, file := range files {
					a.println(escape(file.Name))
				}
			})
		}
	},
}

// splitPattern turns the argument of ls into a filter: either a path, or a directory and a pattern for its
// entries.
func splitPattern(arg string) (client.FileFilter, error) {
	const wildcards = "*?["
	dir, last := path.Split(strings.TrimRight(arg, "/"))
	switch {
	case strings.ContainsAny(dir, wildcards):
		return client.FileFilter{}, fmt.Errorf("cannot list %q: only the last element may be a pattern", arg)
	case strings.ContainsAny(last, wildcards):
		return client.FileFilter{Path: path.Clean(dir), Pattern: last}, nil
	}
	return client.FileFilter{Path: arg}, nil
}

// printFiles is the listing of "ls -l".
func (a *app) printFiles(files []client.FileInfo) error {
	typeBits := map[client.FileType]fs.FileMode{
		client.TypeFile:      0,
		client.TypeDirectory: fs.ModeDir,
		client.TypeSymlink:   fs.ModeSymlink,
		client.TypeSocket:    fs.ModeSocket,
		client.TypeNamedPipe: fs.ModeNamedPipe,
		client.TypeDevice:    fs.ModeDevice,
		client.TypeUnknown:   fs.ModeIrregular,
	}
	t := a.newTable()
	for _, file := range files {
		mode, err := file.Permissions.Mode()
		if err != nil {
			return fmt.Errorf("cannot show %q: %w", file.Path, err)
		}
		size := "-"
		if file.Size != nil {
			size = byteSize(*file.Size)
		}
		t.row((typeBits[file.Type] | mode).String(), file.User, file.Group, fmt.Sprintf("%6s", size),
			a.when(file.LastModified), file.Name)
	}
	t.print()
	return nil
}

var mkdirCommand = command{
	name: "mkdir", usage: "PATH", minArgs: 1, maxArgs: 1,
	summary: "Make a directory on the daemon's machine",
	example: "pebble mkdir -p -m 750 --user app /var/lib/app/cache",
	setup: func(a *app, flags *flagSet) action {
		var dir client.MakeDir
		flags.BoolVarP(&dir.MakeParents, "parents", "p", false,
			"make missing parents, and accept a directory that exists")
		flags.permissions(&dir.Permissions, "the mode, in `OCTAL` (default 755)")
		flags.owner(&dir.Owner)
		return func(ctx context.Context, args []string) error {
			dir.Path = args[0]
			return a.client.MakeDir(ctx, dir)
		}
	},
}

var rmCommand = command{
	name: "rm", usage: "PATH", minArgs: 1, maxArgs: 1,
	summary: "Remove a file or a directory on the daemon's machine",
	example: "pebble rm -r /var/lib/app/cache",
	setup: func(a *app, flags *flagSet) action {
		recursive := flags.BoolP("recursive", "r", false, "remove a whole tree, and accept a path that is missing")
		return func(ctx context.Context, args []string) error {
			return a.client.RemovePath(ctx, client.RemovePath{Path: args[0], Recursive: *recursive})
		}
	},
}
