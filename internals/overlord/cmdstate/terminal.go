package cmdstate

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// terminal is the daemon's side of a pseudo-terminal. As an io.WriteCloser it
// is the keyboard.
type terminal struct {
	master  *os.File
	midLine bool // something has been typed since the last end of line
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

// Close types the end of file, and leaves the terminal open for output. In the
// middle of a line that takes two keys, as the first only ends the line.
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
