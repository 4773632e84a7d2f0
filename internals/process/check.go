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

// This file explains why a process cannot start: in advance (Check), and after the kernel has
// refused to start it (spawnError).

// ErrInvalidSpec matches the errors whose cause is in the Spec itself, such as an empty command.
// Check's other errors are about files, which another service might still create.
var ErrInvalidSpec = errors.New("nothing on disk could mend it")

// invalidSpecError makes an error match ErrInvalidSpec without changing its message.
type invalidSpecError struct{ error }

func (invalidSpecError) Is(target error) bool { return target == ErrInvalidSpec }

// Check returns an error if spec is sure not to run, as far as that can be known without starting a
// process. If there is any doubt, Check returns nil.
func Check(ctx context.Context, spec Spec) error {
	if err := spec.checkItself(); err != nil {
		return invalidSpecError{err}
	}
	_, err := Guard(ctx, spec, Spec.checkPaths)
	return err
}

// checkPaths returns the program's path, or the reason why the working directory or the program is
// sure to fail. It must be called within Guard, which gives up on a file system that does not
// answer.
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

// checkItself makes the checks that do not depend on the spec's files: the user, the scope, the
// limits, and the size of the arguments and the environment.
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
	// The kernel also counts the pointer to each string.
	total += unix.SizeofPtr * (len(s.Argv) + len(s.Env))
	if total > totalLimit() {
		return fmt.Errorf("the command and its environment take %d bytes, over the kernel's limit of %d KiB",
			total, totalLimit()>>10)
	}
	return nil
}

// checkString applies the kernel's rules for one argument or one environment variable.
func checkString(text string) error {
	if strings.Contains(text, "\x00") {
		return errors.New("holds a NUL character")
	}
	limit := 32 * os.Getpagesize()
	if len(text)+1 > limit {
		return fmt.Errorf("takes %d bytes, over the kernel's limit of %d KiB", len(text)+1, limit>>10)
	}
	return nil
}

// totalLimit returns how many bytes the kernel allows for all arguments and environment variables
// together: a quarter of the stack limit, but at least 128 KiB and at most 6 MiB.
func totalLimit() int {
	stack := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	return int(max(min(stack.Cur/4, 6<<20), 128<<10))
}

func (s Spec) checkDir() error {
	if s.Dir == "" {
		return nil
	}
	info, err := s.StatDir()
	switch {
	case failsForAnyUser(err):
		return fmt.Errorf("working-dir %q does not exist", s.Dir)
	case hasLostServer(err):
		return fmt.Errorf("working-dir %q cannot be reached: %w", s.Dir, phrase.WithoutPath(err))
	case err == nil && !info.IsDir():
		return fmt.Errorf("working-dir %q is not a directory", s.Dir)
	}
	return nil
}

// hasLostServer reports whether err comes from a FUSE or NFS mount that has lost its server.
func hasLostServer(err error) bool {
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE)
}

// failsForAnyUser reports whether err shows that a path is unusable for every user. A permission
// error does not, because the service may run as a user who has more access than the daemon.
func failsForAnyUser(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno == unix.ENOENT || errno == unix.ENOTDIR || errno == unix.ELOOP || errno == unix.ENAMETOOLONG
}

// spawnError turns the errno of a failed fork and exec into an error that names the true cause. The
// errno may be about the working directory, the user or an interpreter, but on its own it would be
// read as being about the program.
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
	case errors.Is(cause, fs.ErrPermission) && spec.Account.IsCurrent() && spec.Dir != "":
		mayEnter, _ := Guard(ctx, spec, func(s Spec) (bool, error) {
			return unix.Access(s.touch(s.Dir), unix.X_OK) == nil, nil
		})
		if !mayEnter {
			return fmt.Errorf("working-dir %q cannot be entered: %w", spec.Dir, cause)
		}
	case errors.Is(cause, fs.ErrPermission) && !spec.Account.IsCurrent():
		// A barrier is a path whose mode keeps the service's user out.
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
