package process

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// forkThread is the one thread that forks every child. There are two reasons for it.
//
// The kernel sends a child its parent-death signal when the thread that forked the child ends,
// even if the daemon lives on. So the thread lasts until close.
//
// A child also begins with a copy of every descriptor of the thread that forked it, and closes
// them as it executes its program. Closing a file on a FUSE or NFS mount waits for that mount.
// If the daemon were reading a file there when the mount hung, no child at all could start. So
// the thread has a descriptor table of its own, and is sent only what each child should get.
type forkThread struct {
	jobs chan func()
	// done is closed when the thread has run its last job.
	done chan struct{}

	// mu lets one fork at a time use the socket pair.
	mu     sync.Mutex
	closed bool
	// sender and receiver are the ends of the socket pair that carries descriptors to the thread.
	sender, receiver int
}

const (
	// maxPassedAtOnce is below the kernel's limit on the descriptors in one message.
	maxPassedAtOnce = 200
	// maxStartupDescriptor is above any descriptor that a daemon has opened by the time that it
	// starts the thread.
	maxStartupDescriptor = 256
)

var errShuttingDown = errors.New("the daemon is shutting down")

func startForkThread() (*forkThread, error) {
	// Go's runtime may use its poller on any thread, so the poller must exist before the table is
	// copied. Opening a pipe brings it into being.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	reader.Close()
	writer.Close()

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	t := &forkThread{jobs: make(chan func()), done: make(chan struct{}), sender: pair[0], receiver: pair[1]}
	ready := make(chan struct{})
	go t.serve(ready)
	<-ready
	return t, nil
}

// serve takes a thread for good, and runs the jobs on it.
func (t *forkThread) serve(ready chan struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self/fd shows the table of the main thread, so that one must keep the daemon's.
		// While this goroutine holds the main thread, the next is sure to get another.
		go t.serve(ready)
		<-ready
		runtime.UnlockOSThread()
		return
	}
	defer close(t.done)
	t.takeOwnTable()
	close(ready)
	for job := range t.jobs {
		job()
	}
}

// takeOwnTable gives the thread a copy of the descriptor table, and closes the daemon's files in
// the copy. Where the kernel refuses, the thread goes on with the shared table.
func (t *forkThread) takeOwnTable() {
	// Container engines forbid unshare, and Linux before 5.9 lacks close_range.
	const noDescriptor = 1<<31 - 1
	if unix.CloseRange(noDescriptor, noDescriptor, unix.CLOSE_RANGE_UNSHARE) != nil &&
		unix.Unshare(unix.CLONE_FILES) != nil {
		return
	}
	for fd := range maxStartupDescriptor {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		// Children inherit a descriptor that the daemon itself inherited without the flag.
		closesOnExec := err == nil && flags&unix.FD_CLOEXEC != 0
		if closesOnExec && fd > unix.Stderr && fd != t.receiver && !mayBelongToPoller(fd) {
			unix.Close(fd)
		}
	}
}

// mayBelongToPoller reports whether a descriptor is of the kind that Go's poller has: an epoll
// instance or an eventfd. Neither has a file type, and neither can hang.
func mayBelongToPoller(fd int) bool {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == 0 {
		return true
	}
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.ANON_INODE_FS_MAGIC
}

// run calls fork on the thread, with the thread's own copies of files.
func (t *forkThread) run(files []uintptr, fork func(copies []uintptr) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return errShuttingDown
	}
	messages, sendErr := t.send(files)
	result := make(chan error, 1)
	t.jobs <- func() {
		// Whatever was sent is received even after an error, or the next child would get it.
		copies, receiveErr := t.receive(messages)
		err := cmp.Or(sendErr, receiveErr)
		if err == nil {
			err = fork(copies)
		}
		for _, fd := range copies {
			unix.Close(int(fd))
		}
		result <- err
	}
	return <-result
}

// send passes descriptors to the thread, and returns how many messages it has sent.
func (t *forkThread) send(files []uintptr) (messages int, err error) {
	for batch := range slices.Chunk(files, maxPassedAtOnce) {
		fds := make([]int, len(batch))
		for i, fd := range batch {
			fds[i] = int(fd)
		}
		if err := unix.Sendmsg(t.sender, []byte{0}, unix.UnixRights(fds...), nil, 0); err != nil {
			return messages, err
		}
		messages++
	}
	return messages, nil
}

// receive takes the descriptors of some messages into the thread's table. It runs on the thread.
func (t *forkThread) receive(messages int) (copies []uintptr, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxPassedAtOnce))
	for range messages {
		_, size, flags, _, receiveErr := unix.Recvmsg(t.receiver, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		err = cmp.Or(err, receiveErr)
		if flags&unix.MSG_CTRUNC != 0 {
			err = unix.EMFILE // the kernel drops the descriptors that the table has no room for
		}
		parsed, _ := unix.ParseSocketControlMessage(control[:size]) // the kernel made them
		for _, message := range parsed {
			fds, _ := unix.ParseUnixRights(&message)
			for _, fd := range fds {
				copies = append(copies, uintptr(fd))
			}
		}
	}
	return copies, err
}

// close ends the thread, and so sends the children that still run their parent-death signal.
func (t *forkThread) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	close(t.jobs)
	<-t.done
	unix.Close(t.sender)
	unix.Close(t.receiver)
}
