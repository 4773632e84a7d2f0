package cmdstate

import (
	"io"
	"os"
	"slices"

	"github.com/pebble/pebble/internals/process"
)

// commandIO is the pipes and the terminal between the daemon and a command.
type commandIO struct {
	// For each of the command's streams, where what the client sends goes (nil
	// for nowhere), and what it is sent.
	inputs   []io.WriteCloser
	outputs  []output
	terminal *terminal // nil if there is none

	daemonEnds, commandEnds []*os.File
}

// connect makes what cmd asks for, and puts the command's ends in spec.
func (p *commandIO) connect(cmd *command, spec *process.Spec) (err error) {
	var stdin io.WriteCloser
	var stdout *os.File
	if cmd.Terminal {
		if p.terminal, spec.Stdout, err = openTerminal(); err != nil {
			return err
		}
		stdout = p.terminal.master
		p.own(stdout, spec.Stdout)
		p.terminal.resize(cmd.Width, cmd.Height)
		if user := cmd.account; user != nil {
			// Lets the command open /dev/stdout and its like. Most never do, so
			// it may as well run where this is not allowed.
			_ = spec.Stdout.Chown(user.UID, user.GID)
		}
	} else {
		if stdout, spec.Stdout, err = os.Pipe(); err != nil {
			return err
		}
		p.own(stdout, spec.Stdout)
	}

	if cmd.Interactive {
		stdin, spec.Stdin = p.terminal, spec.Stdout
	} else {
		var writer *os.File
		if spec.Stdin, writer, err = os.Pipe(); err != nil {
			return err
		}
		stdin = writer
		p.own(writer, spec.Stdin)
	}
	p.addStream(stdin, stdout)

	spec.Stderr = spec.Stdout
	if cmd.SplitStderr {
		var stderr *os.File
		if stderr, spec.Stderr, err = os.Pipe(); err != nil {
			return err
		}
		p.own(stderr, spec.Stderr)
		p.addStream(nil, stderr)
	}
	return nil
}

func (p *commandIO) own(daemonEnd, commandEnd *os.File) {
	p.daemonEnds, p.commandEnds = append(p.daemonEnds, daemonEnd), append(p.commandEnds, commandEnd)
}

func (p *commandIO) addStream(input io.WriteCloser, source *os.File) {
	p.inputs, p.outputs = append(p.inputs, input), append(p.outputs, output{source})
}

// takeHeld returns the outputs that a process still has open, which close then spares.
func (p *commandIO) takeHeld() (held []output) {
	for _, o := range p.outputs {
		if o.held() {
			held = append(held, o)
			p.daemonEnds = slices.DeleteFunc(p.daemonEnds, func(file *os.File) bool { return file == o.file })
		}
	}
	return held
}

// closeCommandEnds closes the daemon's copies of the command's ends.
func (p *commandIO) closeCommandEnds() { closeAll(p.commandEnds) }

// close closes the daemon's own ends, which interrupts any read or write.
func (p *commandIO) close() { closeAll(p.daemonEnds) }

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// withDescriptor is File.Fd without the switch to blocking mode, after which
// neither a deadline nor Close would interrupt a read.
func withDescriptor(file *os.File, use func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) }) // fails only once closed
	}
}
