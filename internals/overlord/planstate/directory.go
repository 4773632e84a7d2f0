package planstate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pebble/pebble/internals/account"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/sorting"
	"github.com/pebble/pebble/internals/textfile"
)

// This file reads the layers directory: files named NNN-LABEL.yaml, and sub-directories named NNN-LABEL.d.

// layerScan is the result of reading some layer files.
type layerScan struct {
	layers []*plan.Layer
	// lenient has those of the layers that came from ".yml" files. Upstream Pebble skips such files, so the
	// daemon must still start if one is faulty.
	lenient []*plan.Layer
	// notes are lines for the daemon's log.
	notes []string
	errs  plan.Errors
	// skipped has the ".yml" layers that were left out.
	skipped []skippedFile
	// unparsed is true if some file gave no layer at all. The plan's own faults are then not reported, as
	// they may only follow from the missing layer.
	unparsed bool
}

// skippedFile is a ".yml" file that gives no layer, with the reason.
type skippedFile struct {
	path  string
	fault error
}

func (r *layerScan) notef(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// logLines returns what the daemon logs about the scan.
func (r *layerScan) logLines() []string {
	lines := slices.Clone(r.notes)
	for _, file := range r.skipped {
		lines = append(lines, fmt.Sprintf("Skipping a layer: %v", file.fault))
	}
	return lines
}

// fail records err. An error that has no position of its own is given the path.
func (r *layerScan) fail(path string, err error) {
	var faults plan.Errors
	if !errors.As(err, &faults) {
		faults = plan.Errors{{Position: plan.Position{File: path}, Message: phrase.WithoutPath(err).Error()}}
	}
	r.errs = append(r.errs, faults...)
}

// readDirectory reads a layers directory. A missing directory counts as empty.
func readDirectory(dir string) *layerScan {
	r := new(layerScan)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		r.readLevel(dir, nil)
	} else if target, err := os.Readlink(dir); err == nil {
		r.notef("Skipping %q: it is a link to %q, which does not exist.", dir, target)
	}
	sorting.Stable(r.layers, func(a, b *plan.Layer) int { return cmp.Compare(a.Order, b.Order) })
	return r
}

// slot is the number and the label in the name of a file or sub-directory. Both must be unique in their
// directory.
type slot struct {
	number int
	label  string
}

// readLevel reads the top directory if parent is nil, and otherwise the sub-directory whose slot is parent.
func (r *layerScan) readLevel(dir string, parent *slot) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		r.fail(dir, err)
		return
	}
	// ".yml" files are read last, so that if a number or a label is used twice, the ".yml" file is the one skipped.
	var lenient []string
	taken := make(map[string]string)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		ext := filepath.Ext(path)
		switch {
		case ext == ".yml":
			lenient = append(lenient, path)
		case ext == ".yaml" || ext == ".d":
			r.readEntry(path, parent, taken)
		case looksLikeLayer(entry.Name()):
			r.notef("Skipping %q: a layer's name must end in \".yaml\".", path)
		}
	}
	for _, path := range lenient {
		r.readLenient(path, parent, taken)
	}
}

// readLenient reads a ".yml" file. A fault in it goes to r.skipped, and does not fail the scan.
func (r *layerScan) readLenient(path string, parent *slot, taken map[string]string) {
	var alone layerScan
	alone.readEntry(path, parent, taken)
	r.notes = append(r.notes, alone.notes...)
	if err := alone.errs.Err(); err != nil {
		r.skipped = append(r.skipped, skippedFile{path, err})
		return
	}
	r.layers = append(r.layers, alone.layers...)
	r.lenient = append(r.lenient, alone.layers...)
}

// readEntry reads one layer file or sub-directory. taken has the numbers and labels that its directory has
// used.
func (r *layerScan) readEntry(path string, parent *slot, taken map[string]string) {
	at, err := claimSlot(filepath.Base(path), taken)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(path)
	}
	switch {
	case err != nil:
		r.fail(path, err)
		r.unparsed = true
	case info.IsDir() && parent != nil:
		r.fail(path, errors.New("layer directories cannot be nested"))
	case info.IsDir():
		r.readLevel(path, &at)
	case parent != nil:
		order := parent.number*plan.OrderStep + at.number
		r.readFile(textfile.ReadRegular, path, parent.label+"/"+at.label, order)
	default:
		r.readFile(textfile.ReadRegular, path, at.label, at.number*plan.OrderStep)
	}
}

// readFile reads and parses one layer. The caller chooses the read function, because a path that is given to
// Validate may be a pipe, whereas the daemon reads only regular files.
func (r *layerScan) readFile(read func(path string, limit int64) ([]byte, error), path, label string, order int) {
	text, err := read(path, plan.MaxLayerSize)
	var layer *plan.Layer
	if err == nil {
		layer, err = Parse(label, path, text)
	}
	if err != nil {
		r.fail(path, err)
	}
	if layer == nil {
		r.unparsed = true
		return
	}
	layer.Order = order
	layer.Source = plan.SourceFile
	r.layers = append(r.layers, layer)
	r.notes = append(r.notes, layer.Remarks()...)
}

// claimSlot parses "NNN-LABEL.EXT", and records its number and label in taken. It fails if either is taken
// already.
func claimSlot(name string, taken map[string]string) (slot, error) {
	digits, label, _ := strings.Cut(strings.TrimSuffix(name, filepath.Ext(name)), "-")
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || len(digits) != 3 || !isLabel(label) {
		return slot{}, errors.New(`the name must be like "001-base.yaml": three digits, a hyphen, ` +
			"and a label of three or more lower-case letters and digits")
	}
	if other := taken[digits]; other != "" {
		return slot{}, fmt.Errorf("the number %s is also that of %q", digits, other)
	}
	if other := taken[label]; other != "" {
		return slot{}, fmt.Errorf("the label %q is also that of %q", label, other)
	}
	taken[digits], taken[label] = name, name
	return slot{int(number), label}, nil
}

// isLabel accepts a letter, then two or more letters or digits, each of which
// may follow a hyphen.
func isLabel(label string) bool {
	return len(label)-strings.Count(label, "-") >= 3 &&
		strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-") == "" &&
		label[0] >= 'a' && !strings.Contains(label+"-", "--")
}

// looksLikeLayer reports whether a file that is not loaded was probably meant as a layer, and so deserves a
// note.
func looksLikeLayer(name string) bool {
	name = strings.ToLower(name)
	numbered := len(name) > 4 && name[3] == '-' && strings.Trim(name[:3], "0123456789") == ""
	return numbered || strings.Contains(name, ".yaml") || strings.Contains(name, ".yml")
}

// build makes a plan by calling stack with the layers that were read. If that fails, the ".yml" layers are
// tried one by one, and those that make the plan invalid are left out.
func (r *layerScan) build(stack func(files []*plan.Layer) (*plan.Plan, error)) (*plan.Plan, error) {
	if len(r.errs) > 0 {
		if !r.unparsed {
			if _, err := stack(r.layers); err != nil {
				r.fail("", err)
			}
		}
		return nil, r.errs.Err()
	}
	without := func(skipped []*plan.Layer) []*plan.Layer {
		isSkipped := func(l *plan.Layer) bool { return slices.Contains(skipped, l) }
		return slices.DeleteFunc(slices.Clone(r.layers), isSkipped)
	}
	var skipped []*plan.Layer
	p, err := stack(r.layers)
	if err != nil && len(r.lenient) > 0 {
		p, err = stack(without(r.lenient))
		if err != nil {
			return nil, err
		}
		for i, layer := range r.lenient {
			if next, err := stack(without(slices.Concat(skipped, r.lenient[i+1:]))); err != nil {
				fault := fmt.Errorf("%s: the plan is not valid with it: %w", layer.File(), err)
				r.skipped = append(r.skipped, skippedFile{layer.File(), fault})
				skipped = append(skipped, layer)
			} else {
				p = next
			}
		}
	}
	for _, layer := range r.lenient {
		if err == nil && !slices.Contains(skipped, layer) {
			r.notef("Loading %q, which upstream Pebble would skip as it ends in \".yml\".", layer.File())
		}
	}
	return p, err
}

// checkNoneIsLost returns the fault of a skipped file whose layer is among those in use, unless another file has taken
// over its label. A typo in that file would otherwise remove its services, and stop them.
func (r *layerScan) checkNoneIsLost(inUse, accepted []*plan.Layer) error {
	for _, file := range r.skipped {
		for _, layer := range inUse {
			hasItsLabel := func(other *plan.Layer) bool { return other.Label == layer.Label }
			if layer.File() == file.path && !slices.ContainsFunc(accepted, hasItsLabel) {
				return file.fault
			}
		}
	}
	return nil
}

// Parse is plan.Parse, and also looks up the users of the layer's checks.
func Parse(label, file string, text []byte) (*plan.Layer, error) {
	layer, err := plan.Parse(label, file, text)
	if layer == nil {
		return nil, err
	}
	faults, _ := errors.AsType[plan.Errors](err)
	return layer, append(faults, layer.CheckUsers(account.Spec.Resolve)...).Err()
}
