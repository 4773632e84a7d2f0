package cli

// This file has push and pull, which copy a file to and from the daemon's machine.

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/pebble/pebble/client"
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
	// The progress bar starts now, and is erased when the copy has ended.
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
	// If LOCAL is this program's own stdout, such as /dev/stdout, write to the open stream. Replacing the
	// file that the path leads to would leave the stream empty.
	if info, err := os.Stat(local); err == nil && isFile(a.stdout, info) {
		return a.client.Pull(ctx, remote, a.stdout)
	}
	target, err := openDestination(local)
	if err != nil {
		return fmt.Errorf("cannot write %q: %w", local, err)
	}
	defer target.discard()
	// Interrupts are caught only when there is a scratch file to remove. A write to a pipe could block, and
	// an interrupt must then still end the program.
	if target.path != "" {
		var stop context.CancelFunc
		ctx, stop = interruptible(ctx)
		defer stop()
	}

	received := &progress{name: remote}
	if a.screen() != nil {
		// The size is only for the progress bar. If the listing fails, the pull will fail too, and will say
		// why.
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

// progress is an io.Writer that counts the bytes of a copy, for a progress bar.
type progress struct {
	name string
	// total is the size of the file, or 0 if that is not known.
	total int64
	done  atomic.Int64
}

func (p *progress) Write(data []byte) (int, error) {
	p.done.Add(int64(len(data)))
	return len(data), nil
}

// line returns one frame of the progress bar. Without a usable total, it shows a spinner and the bytes so
// far.
func (p *progress) line(frame int) string {
	const barWidth = 24
	done := p.done.Load()
	if p.total == 0 || done > p.total {
		return fmt.Sprintf("%s %s  %s", spinner(frame), byteSize(done), escape(p.name))
	}
	bar := strings.Repeat("=", int(barWidth*done/p.total))
	return fmt.Sprintf("[%-*s] %3d%% of %s  %s", barWidth, bar, 100*done/p.total, byteSize(p.total), escape(p.name))
}
