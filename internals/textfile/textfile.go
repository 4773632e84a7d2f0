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
	"unicode/utf16"
	"unicode/utf8"
)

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
func Read(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readOpen(file, limit)
}

func readOpen(file *os.File, limit int64) ([]byte, error) {
	fail := func(err error) ([]byte, error) {
		return nil, &fs.PathError{Op: "read", Path: file.Name(), Err: err}
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
		return fail(&TooLargeError{limit})
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return fail(&TooLargeError{limit})
	}
	if data, err = Decode(data); err != nil {
		return fail(err)
	}
	return data, nil
}

// Decode returns data as UTF-8 with no byte order mark and "\n" line endings.
// It does not guess at legacy encodings: those are an error.
func Decode(data []byte) ([]byte, error) {
	if order := utf16Order(data); order != nil {
		var err error
		if data, err = fromUTF16(data, order); err != nil {
			return nil, err
		}
	}
	const mark = "\ufeff"
	for bytes.HasPrefix(data, []byte(mark)) {
		data = data[len(mark):]
	}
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

// utf16Order recognises UTF-16 by its mark, or by the zero byte that pairs
// with a leading ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	if len(data)%2 != 0 {
		return nil, errors.New("UTF-16 text ends in the middle of a character")
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return []byte(string(utf16.Decode(units))), nil
}
