package process

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/textfile"
)

// DefaultPath stands in for a PATH that is not set.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const (
	// The kernel reads this much of a "#!" line, and follows this many of them.
	maxScriptLine   = 256
	maxInterpreters = 5
)

// Program returns the path that Start would execute. A name with a slash stays
// as it is, to be resolved in Dir. Any other is looked for in the daemon's PATH,
// then in the one in Env, and then, if the daemon has none, in DefaultPath.
func (s Spec) Program() (string, error) {
	if len(s.Argv) == 0 {
		return "", errEmptyCommand
	}
	name, daemons := s.Argv[0], os.Getenv("PATH")
	if strings.Contains(name, "/") {
		return name, nil
	}
	path := Spec{visit: s.visit}.search(name, daemons)
	if path == "" && s.ownPath() != daemons {
		path = s.search(name, s.ownPath())
	}
	if path == "" && daemons == "" {
		path = s.search(name, DefaultPath)
	}
	if path == "" {
		return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
	}
	return path, nil
}

func (s Spec) ownPath() string {
	for _, entry := range s.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return ""
}

// search returns the first executable of that name in a list of directories, or
// "". A relative one counts only from an absolute Dir: the daemon's own is by chance.
func (s Spec) search(name, list string) string {
	for dir := range strings.SplitSeq(list, ":") {
		path := s.locate(dir + "/" + name)
		if dir != "" && filepath.IsAbs(path) && unix.Access(path, unix.F_OK) == nil && s.CanExecute(path) {
			return path
		}
	}
	return ""
}

// CanExecute reports whether the daemon may execute the file at a path with a slash.
func (s Spec) CanExecute(path string) bool {
	_, err := exec.LookPath(s.locate(path))
	return err == nil
}

// locate returns the daemon's way to a path that the process would use. The caller is about to touch it.
func (s Spec) locate(path string) string {
	if filepath.IsAbs(path) || s.Dir == "" {
		return s.touch(path)
	}
	return s.touch(s.Dir + "/" + path)
}

// checkProgram follows a program to its interpreter or loader, as the kernel does.
func (s Spec) checkProgram(path string, depth int) error {
	switch info, err := os.Stat(s.locate(path)); {
	case failsForAnyUser(err):
		return phrase.WithoutPath(err)
	case err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is not a regular file", unix.EACCES)
	case err == nil && info.Mode()&0o111 == 0:
		return fmt.Errorf("%w: it is not executable", unix.EACCES)
	case isNoexec(s.locate(path)):
		return fmt.Errorf("%w: its file system is mounted noexec", unix.EACCES)
	case depth > maxInterpreters:
		return unix.ELOOP
	}
	file, err := textfile.OpenRegular(s.locate(path))
	if err != nil {
		return nil // a program need not be readable
	}
	defer file.Close()
	if words := scriptLine(file); len(words) > 0 {
		return s.checkScript(words, depth)
	}
	if loader := loaderOf(file); loader != "" {
		if _, err := os.Stat(s.locate(loader)); failsForAnyUser(err) {
			return fmt.Errorf("its loader %q: %w (was it built for another C library?)", loader, phrase.WithoutPath(err))
		}
	}
	return nil
}

func isNoexec(path string) bool {
	var st unix.Statfs_t
	return unix.Statfs(path, &st) == nil && st.Flags&unix.ST_NOEXEC != 0
}

// scriptLine returns the words that follow "#!" at the start of a file, or nil.
func scriptLine(file io.Reader) []string {
	head := make([]byte, maxScriptLine)
	_, _ = io.ReadFull(file, head) // a short file ends in NULs, as it does for the kernel
	end := bytes.IndexAny(head, "\n\x00")
	if end < 0 || !bytes.HasPrefix(head, []byte("#!")) {
		return nil
	}
	return strings.FieldsFunc(string(head[2:end]), func(c rune) bool { return c == ' ' || c == '\t' })
}

// interpreterOf returns the program that the kernel would run a script with, or "" for any other file.
func (s Spec) interpreterOf(path string) string {
	file, err := textfile.OpenRegular(s.locate(path))
	if err != nil {
		return ""
	}
	defer file.Close()
	if words := scriptLine(file); len(words) > 0 {
		return words[0]
	}
	return ""
}

// checkScript checks the words that follow "#!".
func (s Spec) checkScript(words []string, depth int) error {
	interpreter := words[0]
	err := s.checkProgram(interpreter, depth+1)
	// The kernel would start env, but only for it to fail.
	isEnv := interpreter == "/usr/bin/env" || interpreter == "/bin/env"
	if err == nil && isEnv && len(words) == 2 && s.envLacks(words[1]) {
		interpreter, err = words[1], exec.ErrNotFound
	}
	switch {
	case err == nil:
		return nil
	case strings.HasSuffix(interpreter, "\r"):
		return fmt.Errorf("its first line ends in CRLF, so its interpreter is %q: %w", interpreter, err)
	case errors.Is(err, unix.ELOOP) && depth > 0:
		return unix.ELOOP
	}
	return fmt.Errorf("its interpreter %q: %w", interpreter, err)
}

// envLacks reports whether "env word" is sure to find no program.
func (s Spec) envLacks(word string) bool {
	if word[0] == '-' || strings.ContainsAny(word, "=/") {
		return false
	}
	list := s.ownPath()
	if list == "" {
		list = DefaultPath + ":."
	}
	for dir := range strings.SplitSeq(list, ":") {
		if _, err := os.Stat(s.locate(cmp.Or(dir, ".") + "/" + word)); !failsForAnyUser(err) {
			return false
		}
	}
	return true
}

// loaderOf returns the dynamic loader of a program for this machine, or "". One
// for another machine may run under an emulator, which has loaders of its own.
func loaderOf(file io.ReaderAt) string {
	native := map[string]elf.Machine{
		"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "386": elf.EM_386, "arm": elf.EM_ARM,
		"ppc64le": elf.EM_PPC64, "riscv64": elf.EM_RISCV, "s390x": elf.EM_S390,
	}
	program, err := elf.NewFile(file)
	if err != nil || program.Machine != native[runtime.GOARCH] {
		return ""
	}
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			return unix.ByteSliceToString(name)
		}
	}
	return ""
}
