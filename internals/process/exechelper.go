package process

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/pathguard"
)

// Go runs none of our code between fork and exec. So a child that needs resource limits, a umask,
// or its own pid in LISTEN_PID begins as a copy of this program, called the exec helper. The helper
// sets those things, and then executes the real command.
//
// The helper starts as the daemon's user and with no environment, so that neither the service's
// user nor its variables can keep the helper from running. It reads its request from a socket, and
// writes helperPrepared to the socket just before the exec. If the exec succeeds, the socket then
// closes. If any step fails, the helper writes the failure to the socket. So a socket that closes
// with no reply at all means that the helper has died.
//
// The helper is also used for a command on a network file system. If that file system hangs, only
// the helper is stuck, and not the daemon's forking thread (see paths.go).

// helperName is the helper's argv[0]. Its one argument is the socket's descriptor.
const helperName = "pebble: starting a service"

// helperPrepared is the byte by which the helper says that it is about to execute the command.
const helperPrepared = "+"

// Socket is an open socket to pass to a process, as in systemd's socket activation. The caller
// still owns the descriptor.
type Socket struct {
	FD   int
	Name string
}

// helperRequest is what the daemon sends to the helper, as JSON.
type helperRequest struct {
	// Strings holds, in order, the working directory, the program's path, the command's arguments
	// and the environment. They are sent as bytes, because JSON would alter a string that is not
	// UTF-8.
	Strings [][]byte
	// Words is how many of the Strings are arguments.
	Words int
	// Listens is true if sockets are passed, so that the helper must set LISTEN_PID.
	Listens     bool
	Limits      []Limit
	Umask       *int
	Credential  *syscall.Credential
	DeathSignal syscall.Signal
	// Parent is the daemon's pid, by which the helper notices that the daemon has died.
	Parent int
}

// helperFailure is the helper's reply when it could not execute the command.
type helperFailure struct {
	// Step says what the helper was trying to do, such as setting a limit. It is empty for a
	// failure that could also have happened without the helper.
	Step  string
	Errno unix.Errno
}

func (f *helperFailure) Error() string { return "cannot " + f.Step + ": " + f.Errno.Error() }
func (f *helperFailure) Unwrap() error { return f.Errno }

// helperDeath reports a helper that ended before it could execute the command or say why not. Go's
// runtime aborts in this way when it cannot get a thread, a descriptor or memory, and the kernel
// may kill the helper for memory. Nothing of the command has run, so this counts as a shortage.
type helperDeath struct{ exit Exit }

func (d *helperDeath) Error() string {
	return fmt.Sprintf("the daemon's exec helper died before it could run the command (%v), "+
		"most likely from a shortage of threads, descriptors or memory", d.exit)
}

func (s Spec) needsHelper() bool { return len(s.Sockets) > 0 || len(s.Limits) > 0 || s.Umask != nil }

// startWithHelper starts spec through the exec helper. It returns once the helper has executed the
// command, or has failed to do so.
func (r *Reaper) startWithHelper(
	ctx context.Context, p *Process, spec Spec, program executable, attr *syscall.ProcAttr,
) error {
	if err := spec.checkItself(); err != nil {
		return err
	}
	self, err := r.self.path()
	if err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Only a non-blocking file supports deadlines. This call fails only for a bad descriptor.
	_ = unix.SetNonblock(pair[0], true)
	socket := os.NewFile(uintptr(pair[0]), "exec helper")
	defer socket.Close()

	req := helperRequest{
		Words:   len(spec.Argv),
		Listens: len(spec.Sockets) > 0,
		Limits:  spec.Limits,
		Umask:   spec.Umask,
		Parent:  os.Getpid(),

		DeathSignal: spec.deathSignal(),
	}
	for _, text := range slices.Concat([]string{spec.Dir, program.path}, spec.Argv, spec.listenEnv()) {
		req.Strings = append(req.Strings, []byte(text))
	}
	// The helper applies the user, the directory and the environment itself, so the fork must not.
	req.Credential = attr.Sys.Credential
	attr.Sys.Credential = nil
	attr.Dir = ""
	attr.Env = nil
	for _, passed := range spec.Sockets {
		attr.Files = append(attr.Files, uintptr(passed.FD))
	}
	argv := []string{helperName, strconv.Itoa(len(attr.Files))}
	attr.Files = append(attr.Files, uintptr(pair[1]))
	err = r.spawn(p, self, argv, attr)
	unix.Close(pair[1])
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return &helperFailure{"run the daemon's own program, " + self, errno}
	} else if err != nil {
		return err
	}

	if program.remotePath != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pathguard.Timeout)
		defer cancel()
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	// The write fails if the helper has died, which the empty reply then shows.
	_ = json.NewEncoder(socket).Encode(req)
	reply, err := io.ReadAll(socket)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// Kill the helper, or it would run the command whenever the hung path answers again.
		_ = p.SignalGroup(unix.SIGKILL)
		if program.remotePath != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return &pathguard.HungError{Path: program.remotePath}
		}
		return context.Cause(ctx)
	}
	if len(reply) == 0 {
		select {
		case <-p.Exited():
			return &helperDeath{p.Wait()}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	var failure helperFailure
	if json.Unmarshal(bytes.TrimPrefix(reply, []byte(helperPrepared)), &failure) != nil {
		// The socket closed with no failure, which is what a successful exec does.
		return nil
	}
	if failure.Step == "" {
		return failure.Errno
	}
	return &failure
}

// listenEnv returns the spec's environment, with LISTEN_FDS and LISTEN_FDNAMES set to describe its
// sockets. The helper adds LISTEN_PID.
func (s Spec) listenEnv() []string {
	if len(s.Sockets) == 0 {
		return s.Env
	}
	env := slices.DeleteFunc(slices.Clone(s.Env), func(entry string) bool {
		// Remove only systemd's variables. Others, such as LISTEN_ADDRESS, are a program's own
		// settings.
		return strings.HasPrefix(entry, "LISTEN_FD") || strings.HasPrefix(entry, "LISTEN_PID")
	})
	names := make([]string, len(s.Sockets))
	for i, socket := range s.Sockets {
		names[i] = strings.ReplaceAll(socket.Name, ":", "_")
	}
	return append(env, "LISTEN_FDS="+strconv.Itoa(len(names)), "LISTEN_FDNAMES="+strings.Join(names, ":"))
}

// ExecHelper does the helper's work, and never returns, if this process was started as an exec
// helper. Otherwise it does nothing. Any program that starts a Spec with sockets, limits or a umask
// must call ExecHelper first in its main function.
func ExecHelper() {
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	fd, _ := strconv.Atoi(os.Args[1])
	socket := os.NewFile(uintptr(fd), "exec helper")
	var req helperRequest
	if json.NewDecoder(socket).Decode(&req) == nil {
		closeOnExecFrom(fd)
		step, err := req.execute(socket)
		errno, _ := errors.AsType[unix.Errno](err)
		// The write fails if the daemon has gone, and then there is nobody to tell.
		_ = json.NewEncoder(socket).Encode(helperFailure{step, errno})
	}
	os.Exit(127)
}

// execute runs in the helper. It prepares the process and executes the command, so it returns only
// after a failure. The result step is as in helperFailure.
func (req helperRequest) execute(daemon io.Writer) (step string, err error) {
	// Ids and the parent-death signal belong to a thread, and exec keeps only the thread that calls
	// it.
	runtime.LockOSThread()
	// A garbage collection might need threads or memory that the new limits deny.
	debug.SetGCPercent(-1)
	texts := make([]string, len(req.Strings))
	for i, text := range req.Strings {
		texts[i] = string(text)
	}
	dir := texts[0]
	path := texts[1]
	argv := texts[2 : 2+req.Words]
	env := texts[2+req.Words:]
	if req.Listens {
		env = append(env, "LISTEN_PID="+strconv.Itoa(os.Getpid()))
	}
	if req.Umask != nil {
		unix.Umask(*req.Umask)
	}
	// Raising a limit takes privilege, so it must happen before the change of user.
	for _, limit := range req.Limits {
		if err := limit.raise(); err != nil {
			return fmt.Sprintf("set the limit %q", limit.Name), err
		}
	}
	if err := setCredential(req.Credential); err != nil {
		return "", err
	}
	// A change of user clears the parent-death signal, so set it again. The daemon may have died
	// while the signal was not set.
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(req.DeathSignal), 0, 0, 0)
	if os.Getppid() != req.Parent {
		return "", unix.ESRCH
	}
	if dir != "" {
		if err := unix.Chdir(dir); err != nil {
			return "", err
		}
	}
	// The daemon is told before the limits are lowered. If the service's own limits kill the helper,
	// the fault is in its config, and must not be retried as a shortage.
	if _, err := io.WriteString(daemon, helperPrepared); err != nil {
		return "answer the daemon", err
	}
	// Limits are lowered last, because Go's runtime needs signals and memory for the steps above.
	for _, limit := range req.Limits {
		if err := limit.apply(); err != nil {
			return fmt.Sprintf("set the limit %q", limit.Name), err
		}
	}
	return "", syscall.Exec(path, argv, env)
}

func setCredential(c *syscall.Credential) error {
	if c == nil {
		return nil
	}
	groups := make([]int, len(c.Groups))
	for i, gid := range c.Groups {
		groups[i] = int(gid)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(c.Gid)); err != nil {
		return err
	}
	return syscall.Setuid(int(c.Uid))
}

// closeOnExecFrom marks every descriptor from first upwards as close-on-exec. This includes
// descriptors that the daemon itself inherited without that flag.
func closeOnExecFrom(first int) {
	if unix.CloseRange(uint(first), ^uint(0)>>1, unix.CLOSE_RANGE_CLOEXEC) != nil {
		// Kernels before Linux 5.11 cannot do this in one call.
		for fd := first; fd < first+1024; fd++ {
			unix.CloseOnExec(fd)
		}
	}
}
