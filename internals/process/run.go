package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Run runs a short command, and returns how it ended and the last keep bytes of its output. If ctx
// ends first, the command's group is killed and the error wraps the context's cause. Run does not
// wait for a background process that still holds the output pipe.
func (r *Reaper) Run(ctx context.Context, spec Spec, keep int) (exit Exit, output string, err error) {
	if err := r.survivors.await(ctx, spec); err != nil {
		return Exit{}, "", err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return Exit{}, "", err
	}
	defer reader.Close()
	spec.Stdout = writer
	spec.Stderr = writer
	// A command is over when it exits, even if it leaves a background process running.
	spec.Follow = false
	p, err := r.Start(ctx, spec)
	writer.Close()
	if err != nil {
		return Exit{}, "", err
	}

	tail := make(chan string, 1)
	go func() { tail <- readTail(reader, keep) }()
	select {
	case <-p.Exited():
		exit = p.Wait()
	case <-ctx.Done():
		err = context.Cause(ctx)
		if refusal := r.survivors.kill(spec, p); refusal != nil {
			err = fmt.Errorf("%w, and was left running: %w", err, refusal)
		}
	}
	// Tell readTail to stop waiting. Setting a deadline on a pipe cannot fail.
	_ = reader.SetReadDeadline(time.Now())
	return exit, <-tail, err
}

// readTail returns the last keep bytes from a pipe. It reads until end of file or until the pipe's
// deadline passes. After the deadline it still takes the bytes that are already in the pipe.
func readTail(pipe *os.File, keep int) string {
	var tail []byte
	chunk := make([]byte, 4096)
	read := func() (int, error) {
		n, err := pipe.Read(chunk)
		tail = append(tail, chunk[:n]...)
		tail = tail[:copy(tail, tail[max(0, len(tail)-keep):])]
		return n, err
	}
	var err error
	for err == nil {
		_, err = read()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && pipe.SetReadDeadline(time.Time{}) == nil {
		for left := unread(pipe); left > 0; {
			n, err := read()
			if err != nil {
				break
			}
			left -= n
		}
	}
	return strings.ToValidUTF8(string(tail), "\ufffd")
}

// unread returns how many bytes are waiting in a pipe.
func unread(pipe *os.File) (n int) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return n
}
