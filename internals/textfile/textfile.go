// Package textfile reads text files as people save them: with or without a
// byte order mark, in UTF-8 or UTF-16, with any kind of line ending.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"
)

// ErrNotRegular is the cause of OpenRegular's error for a directory, FIFO, socket or device.
var ErrNotRegular = errors.New("not a regular file")

// TooLargeError reports input that is past its size limit.
type TooLargeError struct{ Limit int64 }

func (e *TooLargeError) Error() string {
	if e.Limit%(1<<20) == 0 {
		return fmt.Sprintf("larger than the limit of %d MiB", e.Limit>>20)
	}
	return fmt.Sprintf("larger than the limit of %d bytes", e.Limit)
}

// Read returns the decoded text of a file of at most limit bytes. Its errors
// are of type *fs.PathError.
func Read(path string, limit int64) ([]byte, error) { return read(os.Open, path, limit) }

// ReadRegular is Read, for regular files only.
func ReadRegular(path string, limit int64) ([]byte, error) { return read(OpenRegular, path, limit) }

func read(open func(string) (*os.File, error), path string, limit int64) ([]byte, error) {
	file, err := open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// The size is checked before reading where it is known, and again afterwards for a pipe or a growing
	// file.
	tooLarge := &fs.PathError{Op: "read", Path: path, Err: &TooLargeError{limit}}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
		return nil, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, tooLarge
	}
	data, err = Decode(data)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, nil
}

// OpenRegular opens a regular file, following symlinks. The daemon uses it for
// every path that a user names, as opening a FIFO or a device can block.
func OpenRegular(path string) (*os.File, error) {
	notRegular := &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, notRegular
	}
	// The path may have been replaced since the Stat. So open it in a way that cannot block on a FIFO
	// or acquire a terminal, and check the type again on the open file.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, notRegular
	}
	return file, nil
}

// Decode returns data as UTF-8 with no byte order mark and "\n" line endings. Text in a legacy encoding, such
// as Latin-1, is an error, as Decode does not guess.
func Decode(data []byte) ([]byte, error) {
	if order := utf16Order(data); order != nil {
		if len(data)%2 != 0 {
			return nil, errors.New("UTF-16 text ends in the middle of a character")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	data = bytes.TrimLeft(data, "\ufeff")
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 text (save the file as UTF-8)", number)
		}
	}
	return data, nil
}

// utf16Order returns the byte order of UTF-16 text, or nil for any other text. It recognises UTF-16 by a byte
// order mark, or by the zero byte that is half of a leading ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	if len(data) < 2 {
		return nil
	}
	littleEndianMark := data[0] == 0xff && data[1] == 0xfe
	littleEndianASCII := data[0] != 0 && data[1] == 0
	bigEndianMark := data[0] == 0xfe && data[1] == 0xff
	bigEndianASCII := data[0] == 0 && data[1] != 0
	switch {
	case littleEndianMark, littleEndianASCII:
		return binary.LittleEndian
	case bigEndianMark, bigEndianASCII:
		return binary.BigEndian
	}
	return nil
}
