package process

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/pathguard"
)

var errEmptyCommand = errors.New("command is empty")

// Spec describes a process to start.
type Spec struct {
	Argv []string
	// Env is the whole environment; see Environ.
	Env []string
	Dir string
	// Account is who to run as; nil is the daemon's own user.
	Account *account.Account
	// Stdin, Stdout and Stderr are each an unnamed pipe, a terminal, or nil for the null device.
	// The caller closes its own copies.
	Stdin, Stdout, Stderr *os.File
	// Session starts a new session rather than only a new group, and
	// ControllingTerminal then makes Stdin that session's terminal.
	Session, ControllingTerminal bool
	// Groups, unless nil, are the process's supplementary groups.
	Groups []int
	// Sockets become descriptors 3 and up. Sockets, Limits and Umask work only if the program's
	// main function calls ExecHelper.
	Sockets []Socket
	Limits  []Limit
	Umask   *int
	// Service, if not empty, is the name under which Descendants lists the process and its
	// descendants.
	Service string
	Scope   Scope
	// DeathSignal is what the process gets if the daemon is killed. Zero means SIGTERM.
	DeathSignal syscall.Signal
	// Follow applies only if Scope covers all descendants. If the main process (at first, the one that
	// is started) exits with code 0 and leaves a background server, which is a program that has
	// daemonised, then that server becomes the main process.
	Follow bool
	// Changed, if not nil, is called after Exited or Gone is closed, and after a background server has
	// become the main process. The reaper calls it with its lock held, so it must neither block nor
	// call the Process's methods.
	Changed func()

	// visit is called with each path before it is touched, so that Guard can give up on a path whose
	// file system does not answer, and name it. It is nil outside Guard.
	visit func(path string)
}

// Start runs spec as the leader of a new process group. If the daemon is killed, the leader gets
// its DeathSignal.
//
// If the daemon has a terminal, the process is also given a new session, and so has no terminal.
// Otherwise it would be in a background group, and would be stopped for good when it touched the
// terminal.
//
// The context only cuts short the wait for a path whose file system does not answer. It does not limit
// the life of the process.
func (r *Reaper) Start(ctx context.Context, spec Spec) (*Process, error) {
	program, err := Guard(ctx, spec, func(spec Spec) (executable, error) {
		return spec.findExecutable(r.mounts.mayHaveRemote())
	})
	if err != nil {
		return nil, err
	}
	if err := spec.checkScope(); err != nil {
		return nil, err
	}
	session := spec.Session || r.terminal
	attr := &syscall.ProcAttr{
		Dir: spec.Dir,
		Env: spec.Env,
		Sys: &syscall.SysProcAttr{
			Setpgid:    !session,
			Setsid:     session,
			Setctty:    spec.ControllingTerminal,
			Credential: spec.credential(),
			Pdeathsig:  spec.deathSignal(),
		},
	}
	for _, file := range []*os.File{spec.Stdin, spec.Stdout, spec.Stderr} {
		attr.Files = append(attr.Files, cmp.Or(file, r.null).Fd())
	}
	for _, file := range slices.Compact([]*os.File{spec.Stdin, spec.Stdout, spec.Stderr}) {
		allowReopen(file)
	}
	// attr holds only raw descriptors, so keep their files from being closed by the garbage
	// collector.
	defer runtime.KeepAlive(spec)

	p := &Process{reaper: r, exited: make(chan struct{}), gone: make(chan struct{}), changed: spec.Changed}
	p.service = spec.Service
	p.scope = spec.Scope
	p.follow = spec.Follow
	if spec.Service != "" || spec.Scope != ScopeGroup {
		p.mark = r.freeMark(spec.Service)
	}
	if spec.Service != "" {
		r.noteUser(spec)
	}
	prefersHelper := program.remotePath != "" && r.self.isAvailable()
	if spec.needsHelper() || prefersHelper {
		err = r.startWithHelper(ctx, p, spec, program, attr)
	} else {
		err = r.spawn(p, program.path, spec.Argv, attr)
	}
	// Only a bare errno needs explaining. Every other error already names its cause.
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // a wrapped errno must not match
		return nil, spawnError(ctx, spec, program.path, errno)
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

func (s Spec) deathSignal() syscall.Signal { return cmp.Or(s.DeathSignal, syscall.SIGTERM) }

// noteUser remembers the user with which a service's process is about to be started.
func (r *Reaper) noteUser(spec Spec) {
	user := os.Geteuid()
	if spec.Account != nil {
		user = spec.Account.UID
	}
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	r.lastUsers[spec.Service] = user
}

// ServiceUser returns the user id with which a service's newest process was started.
func (r *Reaper) ServiceUser(service string) int {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	return r.lastUsers[service]
}

// spawn forks and executes a program on the one thread that forks every child, and waits for the
// result.
func (r *Reaper) spawn(p *Process, path string, argv []string, attr *syscall.ProcAttr) error {
	return r.forks.run(attr.Files, func(copies []uintptr) error {
		onThread := *attr
		onThread.Files = copies
		return r.forkExec(p, path, argv, &onThread)
	})
}

// forkExec starts the process and records its pid, without letting the reaper run in between.
func (r *Reaper) forkExec(p *Process, path string, argv []string, attr *syscall.ProcAttr) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.mark != 0 {
		defer r.setOwnMark(p.mark)()
	}
	r.forking.Store(&forkInProgress{path: path, since: time.Now()})
	p.pid, err = syscall.ForkExec(path, argv, attr)
	r.forking.Store(nil)
	if err != nil {
		return err
	}
	// The kernel has reused this pid, so the old group with the same id must have emptied.
	if old := r.reapedGroups[p.pid]; old != nil {
		r.forget(old)
	}
	r.leaders[p.pid] = p
	p.main = p.pid
	p.rememberCommandLater()
	return nil
}

// forkInProgress is a fork whose child has not yet executed its program.
type forkInProgress struct {
	path  string
	since time.Time
}

// stuckForkLimit is far longer than a fork takes on a machine that is merely slow.
const stuckForkLimit = 10 * time.Second

// StuckFork returns the path of the program whose fork hangs, or "" if none does. While a fork hangs,
// no process can be started, signalled or reaped.
func (r *Reaper) StuckFork() string {
	fork := r.forking.Load()
	if fork == nil || time.Since(fork.since) < stuckForkLimit {
		return ""
	}
	return fork.path
}

// allowReopen lets a process open its pipe again through a name such as /dev/stdout, whichever user
// the process is or becomes. No other user gains access, because the only path to the pipe is
// through the process's own directory in /proc.
func allowReopen(file *os.File) {
	if info, err := file.Stat(); err == nil && info.Mode().Type() == os.ModeNamedPipe {
		// A failure is ignored, because most programs never reopen the pipe.
		_ = file.Chmod(0o666)
	}
}

// hasTerminal reports whether this process has a controlling terminal.
func hasTerminal() bool {
	fd, err := syscall.Open("/dev/tty", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err == nil {
		syscall.Close(fd)
	}
	return err == nil
}

// openNull opens the null device. An empty root file system has none, and then openNull returns a
// pipe with no writer, which reads the same.
func openNull() (*os.File, error) {
	fd, err := syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err == nil {
		return os.NewFile(uintptr(fd), os.DevNull), nil
	}
	empty, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	writer.Close()
	return empty, nil
}

// credential returns the ids to give the process, or nil if it should simply inherit the daemon's.
// Setting a credential takes privilege even if it changes nothing, because it calls setgroups.
func (s Spec) credential() *syscall.Credential {
	c := &syscall.Credential{Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
	if !s.Account.IsCurrent() {
		c.Uid = uint32(s.Account.UID)
		c.Gid = uint32(s.Account.GID)
	} else if s.inheritsGroups() {
		return nil
	}
	for _, gid := range s.Groups {
		c.Groups = append(c.Groups, uint32(gid))
	}
	return c
}

// inheritsGroups reports whether a process of the daemon's own user keeps the daemon's supplementary
// groups. It does if the spec names no groups, or if the daemon may not set groups and its own will do.
func (s Spec) inheritsGroups() bool {
	if s.Groups == nil {
		return true
	}
	return !account.MaySetGroups() && account.CheckGroups(s.Groups) == nil
}

// IsShortage reports whether err is caused by a lack of processes, descriptors or memory, so that the
// same attempt may succeed later.
func IsShortage(err error) bool {
	if errors.As(err, new(*helperDeath)) {
		return true
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EAGAIN || errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOMEM
}

// IsDiskFull reports whether a write has failed for lack of space.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsTransient reports whether a start has failed for a reason that lies outside its
// config and may pass by itself: a shortage, a full disk, a mount that hangs or is cut off, or an
// address that is taken or has not been assigned yet.
func IsTransient(err error) bool {
	addressUnavailable := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL)
	return IsShortage(err) || IsDiskFull(err) || pathguard.IsHung(err) || hasLostServer(err) || addressUnavailable
}

// Environ returns the daemon's environment with vars added. A variable in vars replaces the
// daemon's.
func Environ(vars map[string]string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		key, _, _ := strings.Cut(entry, "=")
		_, overridden := vars[key]
		return overridden
	})
	for _, key := range slices.Sorted(maps.Keys(vars)) {
		env = append(env, key+"="+vars[key])
	}
	return env
}
