package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/phrase"
)

var pushCommand = command{
	name: "push", usage: "LOCAL REMOTE", minArgs: 2, maxArgs: 2,
	summary: "Copy a file to the daemon's machine",
	details: "REMOTE is the file's absolute path. It is replaced whole, or not at all.",
	example: "pebble push -p nginx.conf /etc/nginx/nginx.conf",
	setup: func(a *app, flags *flagSet) action {
		var remote client.WriteFile
		flags.BoolVarP(&remote.MakeDirs, "parents", "p", false, "make missing parent directories")
		flags.permissions(&remote.Permissions, "the mode, in `OCTAL` (default: the local file's)")
		flags.owner(&remote.Owner)
		return func(ctx context.Context, args []string) error {
			remote.Path = args[1]
			return a.push(ctx, args[0], remote)
		}
	},
}

func (a *app) push(ctx context.Context, local string, remote client.WriteFile) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return fmt.Errorf("cannot push %q: it is a directory", local)
	}
	if remote.Permissions == "" {
		remote.Permissions = client.PermissionsOf(info.Mode())
	}
	sent := &progress{name: remote.Path, total: info.Size()}
	defer a.animate(sent.line)()
	return a.client.Push(ctx, remote, io.TeeReader(file, sent))
}

var pullCommand = command{
	name: "pull", usage: "REMOTE LOCAL", minArgs: 2, maxArgs: 2,
	summary: "Copy a file from the daemon's machine",
	details: "REMOTE is the file's absolute path. A pull that fails leaves LOCAL as it was.",
	example: "pebble pull /var/log/app.log app.log",
	run:     func(ctx context.Context, a *app, args []string) error { return a.pull(ctx, args[0], args[1]) },
}

func (a *app) pull(ctx context.Context, remote, local string) error {
	// Replacing what /dev/stdout leads to would not write to our stdout.
	if info, err := os.Stat(local); err == nil && isFile(a.stdout, info) {
		return a.client.Pull(ctx, remote, a.stdout)
	}
	target, err := openDestination(local)
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", local, err)
	}
	defer target.discard()
	if target.path != "" { // a pipe could block, and leaves nothing to clear up
		var stop context.CancelFunc
		ctx, stop = interruptible(ctx)
		defer stop()
	}

	received := &progress{name: remote}
	if a.screen() != nil {
		// If this fails, so will the pull, which says why.
		files, _ := a.client.ListFiles(ctx, client.FileFilter{Path: remote, Itself: true})
		if len(files) == 1 && files[0].Size != nil {
			received.total = *files[0].Size
		}
	}
	defer a.animate(received.line)()
	if err := a.client.Pull(ctx, remote, io.MultiWriter(target, received)); err != nil {
		return err
	}
	return target.commit()
}

// isFile reports whether w is the open file that info describes.
func isFile(w io.Writer, info os.FileInfo) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	own, err := file.Stat()
	return err == nil && os.SameFile(own, info)
}

// progress counts the bytes of a copy, which are written to it.
type progress struct {
	name  string
	total int64 // 0 if unknown
	done  atomic.Int64
}

func (p *progress) Write(data []byte) (int, error) {
	p.done.Add(int64(len(data)))
	return len(data), nil
}

func (p *progress) line(frame int) string {
	const barWidth = 24
	done := p.done.Load()
	if p.total == 0 || done > p.total {
		return fmt.Sprintf("%s %s  %s", spinner(frame), byteSize(done), escape(p.name))
	}
	bar := strings.Repeat("=", int(barWidth*done/p.total))
	return fmt.Sprintf("[%-*s] %3d%% of %s  %s", barWidth, bar, 100*done/p.total, byteSize(p.total), escape(p.name))
}

// destination is a local file that is being replaced. Its content goes to a
// scratch file until commit, so that a failure leaves the old one whole.
type destination struct {
	*os.File
	// path is empty for a device or a pipe, which is written directly.
	path string
	// old is the file that is there now, if any, open for writing.
	old *os.File
}

func openDestination(path string) (*destination, error) {
	// Opening the old file also refuses a directory, or one that is read-only.
	old, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		d := &destination{path: followLinks(path)}
		d.File, err = createScratch(filepath.Dir(d.path), 0o666)
		return d, phrase.WithoutPath(err)
	} else if err != nil {
		return nil, phrase.WithoutPath(err)
	}
	info, err := old.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return &destination{File: old}, phrase.WithoutPath(err)
	}

	d := &destination{path: followLinks(path), old: old}
	if d.File, err = createScratch(filepath.Dir(d.path), 0o600); err != nil {
		// The file may be ours to write though its directory is not.
		if d.File, err = createScratch(os.TempDir(), 0o600); err != nil {
			return nil, errors.Join(phrase.WithoutPath(err), old.Close())
		}
	}
	return d, nil
}

func createScratch(dir string, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, ".pebble-pull-"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// followLinks returns the file that writing to path would reach, even if that
// does not exist yet.
func followLinks(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return path
}

// commit puts the new content in place.
func (d *destination) commit() error {
	switch {
	case d.path == "":
		return d.Close()
	case d.old == nil:
		if err := d.Close(); err != nil {
			return err
		}
		return os.Rename(d.Name(), d.path)
	case d.copyOwnerAndMode() && os.Rename(d.Name(), d.path) == nil:
		return d.Close()
	}
	// A bind mount, a hard link or another user's file can only be rewritten.
	if _, err := d.Seek(0, io.SeekStart); err != nil {
		return err
	}
	size, err := io.Copy(d.old, d.File)
	if err != nil {
		return err
	}
	return errors.Join(d.old.Truncate(size), d.old.Close())
}

// copyOwnerAndMode gives the scratch file the old one's owner and mode, and reports
// whether it can now take its place unnoticed.
func (d *destination) copyOwnerAndMode() bool {
	info, err := d.old.Stat()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink == 1 && d.Chown(int(stat.Uid), int(stat.Gid)) == nil && d.Chmod(info.Mode().Perm()) == nil
}

// discard releases everything. After commit, it changes nothing.
func (d *destination) discard() {
	_ = d.Close()
	if d.old != nil {
		_ = d.old.Close()
	}
	if d.path != "" {
		_ = os.Remove(d.Name())
	}
}
