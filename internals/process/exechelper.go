package process

import (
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

// Go runs none of our code between fork and exec. So a child that needs its own
// pid in LISTEN_PID, limits or a umask begins as a copy of this program, the exec
// helper, which sets them and then executes the command. It starts as the daemon's
// user with no environment, so that neither can keep it from running, and reads its
// request from a socket. That closes on exec, or else carries back a failure.
//
// The helper also starts a command whose paths may hang, as paths.go explains.

// helperName is the helper's argv[0]. Its one argument is the socket's descriptor.
const helperName = "pebble: starting a service"

// Socket is an open socket to pass as systemd does. The caller keeps its descriptor.
type Socket struct {
	FD   int
	Name string
}

type helperRequest struct {
	// Strings are the directory, the program, Words words and the environment.
	// They are bytes, as JSON would alter text that is not UTF-8.
	Strings    [][]byte
	Words      int
	Listens    bool
	Limits     []Limit
	Umask      *int
	Credential *syscall.Credential
	Parent     int
}

type helperFailure struct {
	// Step is empty for a failure that a direct spawn could have had as well.
	Step  string
	Errno unix.Errno
}

func (f *helperFailure) Error() string { return "cannot " + f.Step + ": " + f.Errno.Error() }
func (f *helperFailure) Unwrap() error { return f.Errno }

func (s Spec) needsHelper() bool { return len(s.Sockets) > 0 || len(s.Limits) > 0 || s.Umask != nil }

// startWithHelper returns once the helper has become the command, or has failed to.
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
	_ = unix.SetNonblock(pair[0], true) // so that it takes a deadline; this fails only for a bad descriptor
	socket := os.NewFile(uintptr(pair[0]), "exec helper")
	defer socket.Close()

	req := helperRequest{Words: len(spec.Argv), Listens: len(spec.Sockets) > 0, Limits: spec.Limits, Umask: spec.Umask, Parent: os.Getpid()}
	for _, text := range slices.Concat([]string{spec.Dir, program.path}, spec.Argv, spec.listenEnv()) {
		req.Strings = append(req.Strings, []byte(text))
	}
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
	_ = json.NewEncoder(socket).Encode(req) // if the helper was killed, its exit says so
	reply, err := io.ReadAll(socket)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = p.SignalGroup(unix.SIGKILL) // so that it does not run the command once the path answers
		if program.remotePath != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return &pathguard.HungError{Path: program.remotePath}
		}
		return context.Cause(ctx)
	}
	var failure helperFailure
	if json.Unmarshal(reply, &failure) != nil {
		return nil // no reply is success
	}
	if failure.Step == "" {
		return failure.Errno
	}
	return &failure
}

// listenEnv returns the environment with all that describes the sockets but LISTEN_PID.
func (s Spec) listenEnv() []string {
	if len(s.Sockets) == 0 {
		return s.Env
	}
	env := slices.DeleteFunc(slices.Clone(s.Env), func(entry string) bool {
		// LISTEN_ADDRESS and its like are a program's own settings.
		return strings.HasPrefix(entry, "LISTEN_FD") || strings.HasPrefix(entry, "LISTEN_PID")
	})
	names := make([]string, len(s.Sockets))
	for i, socket := range s.Sockets {
		names[i] = strings.ReplaceAll(socket.Name, ":", "_")
	}
	return append(env, "LISTEN_FDS="+strconv.Itoa(len(names)), "LISTEN_FDNAMES="+strings.Join(names, ":"))
}

// ExecHelper does not return if this process was started as an exec helper. It must come
// first in the main function of any program that starts a Spec which needs one.
func ExecHelper() {
	if len(os.Args) != 2 || os.Args[0] != helperName {
		return
	}
	fd, _ := strconv.Atoi(os.Args[1])
	socket := os.NewFile(uintptr(fd), "exec helper")
	var req helperRequest
	if json.NewDecoder(socket).Decode(&req) == nil {
		closeOnExecFrom(fd)
		step, err := req.execute()
		errno, _ := errors.AsType[unix.Errno](err)
		_ = json.NewEncoder(socket).Encode(helperFailure{step, errno}) // the daemon may be gone
	}
	os.Exit(127)
}

// execute returns only if it fails.
func (req helperRequest) execute() (step string, err error) {
	runtime.LockOSThread() // ids and the parent-death signal are a thread's, and exec keeps only this one
	debug.SetGCPercent(-1) // a collection might want threads or memory that the limits deny
	texts := make([]string, len(req.Strings))
	for i, text := range req.Strings {
		texts[i] = string(text)
	}
	dir, path, argv, env := texts[0], texts[1], texts[2:2+req.Words], texts[2+req.Words:]
	if req.Listens {
		env = append(env, "LISTEN_PID="+strconv.Itoa(os.Getpid()))
	}
	if req.Umask != nil {
		unix.Umask(*req.Umask)
	}
	for _, limit := range req.Limits {
		if err := limit.makeRoom(); err != nil {
			return fmt.Sprintf("set the limit %q", limit.Name), err
		}
	}
	if err := setCredential(req.Credential); err != nil {
		return "", err
	}
	// A change of user clears the signal, and the daemon may have died meanwhile.
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGTERM), 0, 0, 0)
	if os.Getppid() != req.Parent {
		return "", unix.ESRCH
	}
	if dir != "" {
		if err := unix.Chdir(dir); err != nil {
			return "", err
		}
	}
	// Last, as the runtime needs signals and memory for the steps above.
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

// closeOnExecFrom also covers what the daemon itself inherited without the flag.
func closeOnExecFrom(first int) {
	if unix.CloseRange(uint(first), ^uint(0)>>1, unix.CLOSE_RANGE_CLOEXEC) != nil { // before Linux 5.11
		for fd := first; fd < first+1024; fd++ {
			unix.CloseOnExec(fd)
		}
	}
}
