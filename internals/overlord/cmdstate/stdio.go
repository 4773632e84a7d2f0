package cmdstate

import (
	"io"
	"math"
	"os"
	"slices"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/process"
)

// commandIO is the daemon's ends of a command's pipes and terminal.
type commandIO struct {
	// outputs has one entry for each of the client's streams.
	outputs []output
	// stdin is nil if the command reads its input from the terminal.
	stdin *os.File
	// terminal is nil if the command has no terminal.
	terminal *terminal
}

// open creates the pipes and the terminal that cmd asks for, and puts the command's ends in spec.
// The caller must close both the daemon's ends and the command's ends, even after an error.
func (p *commandIO) open(cmd *command, spec *process.Spec) (err error) {
	if cmd.Terminal {
		spec.Stdout, err = p.addTerminal(cmd)
	} else {
		spec.Stdout, err = p.addPipe()
	}
	spec.Stdin = spec.Stdout
	spec.Stderr = spec.Stdout
	if err == nil && !cmd.Interactive {
		spec.Stdin, p.stdin, err = os.Pipe()
	}
	if err == nil && cmd.SplitStderr {
		spec.Stderr, err = p.addPipe()
	}
	return err
}

func (p *commandIO) addPipe() (*os.File, error) {
	r, w, err := os.Pipe()
	p.outputs = append(p.outputs, output{r})
	return w, err
}

func (p *commandIO) addTerminal(cmd *command) (*os.File, error) {
	master, device, err := pty.Open()
	if err != nil {
		return nil, err
	}
	p.outputs = append(p.outputs, output{master})
	p.terminal = &terminal{master: master}
	p.terminal.resize(cmd.Width, cmd.Height)
	if user := cmd.spec.Account; user != nil {
		// Owning the terminal lets the command open names such as /dev/stdout. Most commands never
		// do, so the command still runs if the change of owner is refused.
		_ = device.Chown(user.UID, user.GID)
	}
	// The pty package leaves the master in blocking mode, in which a read could not be interrupted.
	withDescriptor(master, func(fd int) { err = unix.SetNonblock(fd, true) })
	return device, err
}

// input returns the destination for what the client sends on a stream, or nil if the data is to be
// dropped. Only the first stream, stdio, carries input.
func (p *commandIO) input(stream int) io.WriteCloser {
	switch {
	case stream > 0:
		return nil
	case p.stdin == nil:
		return p.terminal
	}
	return p.stdin
}

// close closes the daemon's ends, except for the outputs in keep. This interrupts any read or
// write.
func (p *commandIO) close(keep []output) {
	p.stdin.Close()
	for _, o := range p.outputs {
		if !slices.Contains(keep, o) {
			o.file.Close()
		}
	}
}

// withDescriptor calls use with a file's descriptor, unless the file is closed. It avoids File.Fd,
// which switches the file to blocking mode. After that, neither a deadline nor Close would
// interrupt a read.
func withDescriptor(file *os.File, use func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// terminal is the daemon's side of a pseudo-terminal. Writing to it is like typing on its keyboard.
type terminal struct {
	master *os.File
	// midLine is true if something has been typed since the last end of line.
	midLine bool
}

// resize does nothing unless both numbers are above 0.
func (t *terminal) resize(width, height int) {
	if width <= 0 || height <= 0 {
		return
	}
	size := &unix.Winsize{Col: uint16(min(width, math.MaxUint16)), Row: uint16(min(height, math.MaxUint16))}
	withDescriptor(t.master, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
}

func (t *terminal) Write(typed []byte) (int, error) {
	if len(typed) > 0 {
		last := typed[len(typed)-1]
		t.midLine = last != '\n' && last != '\r'
	}
	return t.master.Write(typed)
}

// Close types the end-of-file key, and leaves the terminal open for output. In the middle of a line
// it types the key twice, because the first press only delivers the unfinished line.
func (t *terminal) Close() error {
	var modes *unix.Termios
	err := os.ErrClosed
	withDescriptor(t.master, func(fd int) { modes, err = unix.IoctlGetTermios(fd, unix.TCGETS) })
	if err != nil {
		return err
	}
	keys := []byte{modes.Cc[unix.VEOF]}
	if t.midLine && modes.Lflag&unix.ICANON != 0 {
		keys = append(keys, keys[0])
	}
	_, err = t.master.Write(keys)
	return err
}
