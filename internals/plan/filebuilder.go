package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/sorting"
)

// This file makes the Files of a revision from its FileRules: it expands them, limits them and digests them.

// The limits on declared files, which apply both before and after expansion. The manual states each of them, so
// update it if one changes.
const (
	MaxFileSize = 4 << 20
	// MaxFiles and MaxFilesSize apply to all the files of one service together.
	MaxFiles     = 1000
	MaxFilesSize = 16 << 20
)

// The errors for the limits. Each completes a sentence about an entry of "files", or about its source.
var (
	ErrFileTooLarge  = errors.New("is larger than the limit of 4 MiB for a declared file")
	ErrTooManyFiles  = errors.New("takes the service past the limit of 1000 declared files")
	ErrFilesTooLarge = errors.New("takes the service's declared files past the limit of 16 MiB")
)

const defaultFileMode fs.FileMode = 0o644

// fileBuilder gathers the files of one revision, one rule at a time.
type fileBuilder struct {
	// variables has the environments in which "expand" looks a name up, in order.
	variables []map[string]string
	ports     portTable

	files   []File
	digests Pairs
	size    int
}

// newFileBuilder returns a builder that expands variables as for a command with this environment and directory.
func (c *Config) newFileBuilder(env map[string]string, workingDir string) *fileBuilder {
	scope := c.fileScope
	if scope == nil {
		return new(fileBuilder)
	}
	return &fileBuilder{
		variables: []map[string]string{env, pwdVariable(scope.daemonDir, workingDir), scope.inherited},
		ports:     scope.ports,
	}
}

// buildFiles fills in r's declared files, given what was read from their sources. It returns the first fault.
func (r *Revision) buildFiles(sources map[string][]CopiedFile) (fault error) {
	rules := r.Config.Files
	if len(rules) == 0 {
		return nil
	}
	if r.fixedSources != nil {
		sources = r.fixedSources
	}
	builder := r.newFileBuilder(r.Environment, r.WorkingDir)
	for _, rule := range rules {
		copied, wasRead := sources[rule.Path]
		var err error
		if rule.Source != "" && !wasRead {
			err = fmt.Errorf("lacks the contents of its source %q", rule.Source)
		} else {
			err = builder.add(rule, copied)
		}
		if err != nil && fault == nil {
			fault = &keyError{rule.place(r.Name), err}
		}
	}
	sorting.Sort(builder.files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	r.Files = builder.files
	r.digests = builder.digests
	r.sources = sources
	return fault
}

// add adds the files of a rule, and their digest. copied has the files of the rule's source, if it has one. The
// error completes a sentence about the rule.
func (b *fileBuilder) add(rule FileRule, copied []CopiedFile) error {
	if rule.Source == "" {
		copied = []CopiedFile{{Data: rule.Content, Mode: defaultFileMode}}
	}
	byName := func(a, b CopiedFile) int { return cmp.Compare(a.Name, b.Name) }
	hash := sha256.New()
	for _, original := range sorting.Sorted(slices.Values(copied), byName) {
		data, err := b.finalData(rule, original)
		if err != nil {
			return err
		}
		file := File{
			Path:  filepath.Join(rule.Path, original.Name),
			Entry: rule.Path,
			Data:  data,
			Mode:  orDefault(rule.Mode, defaultFileMode&original.Mode),
			Owner: rule.Owner,

			IsExpanded: rule.Expand,
		}
		b.files = append(b.files, file)
		// This encoding is part of a service's hash, so it must never change. The data comes last, after its
		// length, so that it need not be copied into a field.
		mode := strconv.FormatUint(uint64(file.Mode), 8)
		_, _ = io.WriteString(hash, joinFields(original.Name, mode, encodeAccount(file.Owner), strconv.Itoa(len(data))))
		_, _ = io.WriteString(hash, data)
	}
	b.digests = append(b.digests, pair{rule.Path, hex.EncodeToString(hash.Sum(nil))})
	return nil
}

// finalData returns the bytes to write for one file of a rule, and counts them against the limits.
func (b *fileBuilder) finalData(rule FileRule, original CopiedFile) (string, error) {
	switch {
	case len(b.files) >= MaxFiles:
		return "", ErrTooManyFiles
	case b.size > MaxFilesSize:
		// An earlier rule has passed the limit, so no more work is spent on expanding.
		return "", ErrFilesTooLarge
	}
	subject := "its content"
	if rule.Source != "" {
		subject = strconv.Quote(filepath.Join(rule.Source, original.Name))
	}
	data := original.Data
	if rule.Expand && hasVariables(data) {
		x := expander{sources: b.variables, ports: b.ports}
		expanded, err := x.expand(data)
		if err != nil {
			line := 1 + strings.Count(data[:len(data)-x.restAtFault], "\n")
			return "", fmt.Errorf("on line %d of %s %w", line, subject, err)
		}
		data = expanded
		subject += " once expanded"
	}
	b.size += len(data)
	switch {
	case len(data) > MaxFileSize:
		return "", fmt.Errorf("cannot be written, as %s %w", subject, ErrFileTooLarge)
	case b.size > MaxFilesSize:
		return "", ErrFilesTooLarge
	}
	return data, nil
}
