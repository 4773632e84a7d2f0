package process

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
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

// This file finds a Spec's program, and checks it in the way that the kernel will: through each
// "#!" interpreter to the dynamic loader.

// DefaultPath stands in for a PATH that is not set.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const (
	// maxScriptLine is how many bytes of a "#!" line the kernel reads.
	maxScriptLine = 256
	// maxInterpreters is how many "#!" lines in a row the kernel follows.
	maxInterpreters = 5
)

// Program returns the path that Start would execute. A name with a slash is returned as it is, and
// is relative to Dir. Any other name is looked for in the daemon's PATH, then in the PATH in Env,
// and then, if the daemon has no PATH, in DefaultPath.
func (s Spec) Program() (string, error) {
	if len(s.Argv) == 0 {
		return "", errEmptyCommand
	}
	name := s.Argv[0]
	daemonPath := os.Getenv("PATH")
	if strings.Contains(name, "/") {
		return name, nil
	}
	// Search with no Dir, so that relative entries in the daemon's PATH are skipped.
	path := Spec{visit: s.visit}.search(name, daemonPath)
	if path == "" && s.ownPath() != daemonPath {
		path = s.search(name, s.ownPath())
	}
	if path == "" && daemonPath == "" {
		path = s.search(name, DefaultPath)
	}
	if path == "" {
		return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
	}
	return path, nil
}

// ownPath returns the PATH in the spec's environment, or "".
func (s Spec) ownPath() string {
	for _, entry := range s.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return ""
}

// search returns the first executable with a name in a colon-separated list of directories, or "".
// A relative directory is searched only if Dir is absolute. Otherwise the result would depend on
// where the daemon happened to be started.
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

// locate turns a path as the process would use it into a path that the daemon can use. The caller is
// about to touch the path, so locate also reports it to Guard, which gives up on a file system that
// does not answer.
func (s Spec) locate(path string) string {
	if filepath.IsAbs(path) || s.Dir == "" {
		return s.touch(path)
	}
	return s.touch(s.Dir + "/" + path)
}

// checkProgram returns an error if the kernel is sure to refuse a program. It follows the program
// to its interpreter or loader, as the kernel does. depth counts the interpreters so far.
func (s Spec) checkProgram(path string, depth int) error {
	info, err := os.Stat(s.locate(path))
	switch {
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
		// A program can be executable without being readable.
		return nil
	}
	defer file.Close()
	if words := scriptLine(file); len(words) > 0 {
		return s.checkScript(words, depth)
	}
	if loader := loaderOf(file); loader != "" {
		if _, err := os.Stat(s.locate(loader)); failsForAnyUser(err) {
			return fmt.Errorf("its loader %q: %w (was it built for another C library?)",
				loader, phrase.WithoutPath(err))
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
	// After a short file, the rest of the buffer stays NUL, as the kernel's buffer does.
	_, _ = io.ReadFull(file, head)
	end := bytes.IndexAny(head, "\n\x00")
	if end < 0 || !bytes.HasPrefix(head, []byte("#!")) {
		return nil
	}
	return strings.FieldsFunc(string(head[2:end]), func(c rune) bool { return c == ' ' || c == '\t' })
}

// interpreterOf returns the next file that the kernel would open to run a program: a script's
// interpreter, or a binary's dynamic loader. It returns "" if there is none.
func (s Spec) interpreterOf(path string) string {
	file, err := textfile.OpenRegular(s.locate(path))
	if err != nil {
		return ""
	}
	defer file.Close()
	if words := scriptLine(file); len(words) > 0 {
		return words[0]
	}
	return loaderOf(file)
}

// checkScript checks the words that follow "#!".
func (s Spec) checkScript(words []string, depth int) error {
	interpreter := words[0]
	err := s.checkProgram(interpreter, depth+1)
	// For "#!/usr/bin/env NAME", check NAME too. The kernel would start env, but env would then
	// fail.
	isEnv := interpreter == "/usr/bin/env" || interpreter == "/bin/env"
	if err == nil && isEnv && len(words) == 2 && s.envLacks(words[1]) {
		interpreter = words[1]
		err = exec.ErrNotFound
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

// loaderOf returns the dynamic loader of a 64-bit ELF program, or "" if it has none. It also returns ""
// for a program for another architecture, which may run under an emulator that has its own loaders.
func loaderOf(file io.ReaderAt) string {
	native := map[string]elf.Machine{
		"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "ppc64le": elf.EM_PPC64, "riscv64": elf.EM_RISCV,
		"s390x": elf.EM_S390,
	}
	// elf.NewFile would link in decompressors for debugging sections, which take 1% of the binary.
	readAt := func(offset uint64, header any) bool {
		return binary.Read(io.NewSectionReader(file, int64(offset), 1<<10), binary.NativeEndian, header) == nil
	}
	var program elf.Header64
	isELF := readAt(0, &program) && string(program.Ident[:len(elf.ELFMAG)]) == elf.ELFMAG
	if !isELF || elf.Class(program.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 ||
		elf.Machine(program.Machine) != native[runtime.GOARCH] {
		return ""
	}
	var segment elf.Prog64
	for i := range uint64(program.Phnum) {
		if readAt(program.Phoff+i*uint64(program.Phentsize), &segment) && elf.ProgType(segment.Type) == elf.PT_INTERP {
			name, _ := io.ReadAll(io.NewSectionReader(file, int64(segment.Off), unix.PathMax))
			return unix.ByteSliceToString(name)
		}
	}
	return ""
}
