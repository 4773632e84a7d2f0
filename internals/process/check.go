package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/phrase"
)

// ErrInvalidSpec matches the errors that lie in a Spec itself, so that no file
// which another process might make would mend them.
var ErrInvalidSpec = errors.New("nothing on disk could mend it")

type invalidSpecError struct{ error }

func (invalidSpecError) Is(target error) bool { return target == ErrInvalidSpec }

// Check returns why spec is sure not to run, as far as that can be known without
// trying. What is in doubt passes.
func Check(ctx context.Context, spec Spec) error {
	if err := spec.checkItself(); err != nil {
		return invalidSpecError{err}
	}
	_, err := Guard(ctx, spec, Spec.checkPaths)
	return err
}

// checkPaths returns the program's path, or why the directory or the program is sure to fail.
func (s Spec) checkPaths() (string, error) {
	if err := s.checkDir(); err != nil {
		return "", err
	}
	path, err := s.Program()
	if err != nil {
		return "", err
	}
	if err := s.checkProgram(path, 0); err != nil {
		return "", &fs.PathError{Op: "fork/exec", Path: path, Err: err}
	}
	return path, nil
}

func (s Spec) checkItself() error {
	if len(s.Argv) == 0 {
		return errEmptyCommand
	}
	if !s.Account.CanBeAssumed() {
		return fmt.Errorf("cannot run as user-id %d and group-id %d: %w for the daemon, which runs as %d and %d",
			s.Account.UID, s.Account.GID, unix.EPERM, os.Getuid(), os.Getgid())
	}
	if err := cmp.Or(s.checkScope(), account.CheckGroups(s.Groups)); err != nil {
		return err
	}
	for _, limit := range s.Limits {
		if err := limit.check(); err != nil {
			return err
		}
	}
	total := 0
	for i, arg := range s.Argv {
		if err := checkString(arg); err != nil {
			return fmt.Errorf("word %d of the command %w", i+1, err)
		}
		total += len(arg) + 1
	}
	for _, entry := range s.Env {
		if err := checkString(entry); err != nil {
			key, _, _ := strings.Cut(entry, "=")
			return fmt.Errorf("environment variable %.100q %w", key, err)
		}
		total += len(entry) + 1
	}
	if total += unix.SizeofPtr * (len(s.Argv) + len(s.Env)); total > totalLimit() {
		return fmt.Errorf("the command and its environment take %d bytes, over the kernel's limit of %d KiB", total, totalLimit()>>10)
	}
	return nil
}

// checkString applies the kernel's rules for one argument or variable.
func checkString(text string) error {
	if strings.Contains(text, "\x00") {
		return errors.New("holds a NUL character")
	}
	if limit := 32 * os.Getpagesize(); len(text)+1 > limit {
		return fmt.Errorf("takes %d bytes, over the kernel's limit of %d KiB", len(text)+1, limit>>10)
	}
	return nil
}

// totalLimit is the room that the kernel gives arguments and variables together.
func totalLimit() int {
	stack := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	return int(max(min(stack.Cur/4, 6<<20), 128<<10))
}

func (s Spec) checkDir() error {
	if s.Dir == "" {
		return nil
	}
	switch info, err := s.StatDir(); {
	case failsForAnyUser(err):
		return fmt.Errorf("working-dir %q does not exist", s.Dir)
	case hasLostServer(err):
		return fmt.Errorf("working-dir %q cannot be reached: %w", s.Dir, phrase.WithoutPath(err))
	case err == nil && !info.IsDir():
		return fmt.Errorf("working-dir %q is not a directory", s.Dir)
	}
	return nil
}

// hasLostServer reports whether err comes from a FUSE or NFS mount that is cut off from what served it.
func hasLostServer(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE)
}

// failsForAnyUser reports whether a path would fail for any user, and not only for us.
func failsForAnyUser(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno == unix.ENOENT || errno == unix.ENOTDIR || errno == unix.ELOOP || errno == unix.ENAMETOOLONG
}

// spawnError names the true cause: the kernel's one errno may be about the
// directory, the user or an interpreter, and would be read as being about the program.
func spawnError(ctx context.Context, spec Spec, path string, cause error) error {
	err := &fs.PathError{Op: "fork/exec", Path: path, Err: cause}
	if IsShortage(cause) {
		return err
	}
	if known := Check(ctx, spec); known != nil {
		return known
	}
	switch {
	case errors.Is(cause, unix.ENOEXEC):
		return fmt.Errorf(`%w: it is no program for this machine, and has no "#!" line that leads to one`, err)
	case errors.Is(cause, fs.ErrPermission) && !spec.Account.IsCurrent():
		barrier, _ := Guard(ctx, spec, func(s Spec) (string, error) {
			return cmp.Or(s.Account.Barrier(s.touch(s.Dir)), s.Account.Barrier(s.locate(path))), nil
		})
		if barrier != "" {
			return fmt.Errorf("%w (the mode of %q keeps out user-id %d)", err, barrier, spec.Account.UID)
		}
		return fmt.Errorf("%w (as user-id %d, in working-dir %q)", err, spec.Account.UID, cmp.Or(spec.Dir, "."))
	}
	return err
}
