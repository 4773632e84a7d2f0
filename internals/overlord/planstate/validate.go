package planstate

import (
	"os"
	"path/filepath"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/textfile"
)

// Validate checks layer files and directories as one stack, in the order given. notes are the lines that a
// daemon would log about them. warnings are about things that a daemon would accept, though they cannot be
// what was meant. err is a plan.Errors with every fault.
func Validate(paths ...string) (notes []string, warnings plan.Errors, err error) {
	all := new(layerScan)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			dir := readDirectory(layersIn(path))
			if len(dir.layers)+len(dir.errs) == 0 {
				dir.notef("There are no layers in %q.", layersIn(path))
			}
			all.absorb(dir)
		} else {
			all.readFile(textfile.Read, path, "file:"+filepath.Base(path), 0)
		}
	}
	return all.validate()
}

// ValidateToRun is Validate for the files of "pebble run FILE...".
func ValidateToRun(paths ...string) (notes []string, warnings plan.Errors, err error) {
	return readFiles(paths).validate()
}

func (r *layerScan) validate() (notes []string, warnings plan.Errors, err error) {
	// A ".yml" layer that a daemon would skip is a fault here, where its author can still fix it.
	for _, file := range r.skipped {
		r.fail("", file.fault)
	}
	empty := emptyPlan()
	empty.Environ.Guessed = true
	p, err := r.build(empty.Restack)
	if err != nil {
		return r.notes, nil, err
	}
	warnings = p.Warnings()
	WarnOfZone(func(message string) { warnings = append(warnings, &plan.Error{Message: message}) })(p)
	return r.notes, warnings, nil
}

// layersIn returns the layers directory inside dir if there is one, and otherwise dir. So a user may name
// $PEBBLE itself.
func layersIn(dir string) string {
	if info, err := os.Stat(filepath.Join(dir, dirName)); err == nil && info.IsDir() {
		return filepath.Join(dir, dirName)
	}
	return dir
}

// absorb appends the layers, notes and faults of another scan to r.
func (r *layerScan) absorb(other *layerScan) {
	r.layers = append(r.layers, other.layers...)
	r.skipped = append(r.skipped, other.skipped...)
	r.notes = append(r.notes, other.notes...)
	r.errs = append(r.errs, other.errs...)
	r.unparsed = r.unparsed || other.unparsed
}
