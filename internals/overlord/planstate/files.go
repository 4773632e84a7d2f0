package planstate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/textfile"
)

// This file reads the layers of "pebble run FILE...". Such a file may be committed beside the programs that it runs, so
// its paths start from its own directory.

// readFiles reads layer files that may have any names, lowest first.
func readFiles(paths []string) *layerScan {
	r := new(layerScan)
	// defined has the services and the exec checks that the earlier files have given a directory.
	defined := definedEntries{make(map[string]bool), make(map[string]bool)}
	labels := make(map[string]bool)
	for i, path := range paths {
		label := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
		if label == "" || labels[label] {
			label = fmt.Sprint(label, "-", i+1)
		}
		labels[label] = true
		read := len(r.layers)
		r.readFile(textfile.ReadRegular, path, label, (i+1)*plan.OrderStep)
		dir, err := filepath.Abs(filepath.Dir(path))
		if err != nil {
			r.fail(path, err)
		} else if len(r.layers) > read {
			defined.anchor(r.layers[read], dir)
		}
	}
	return r
}

// EditedFiles returns those of Options.Files that have been written since they were last taken into the plan.
func (m *Manager) EditedFiles() (edited []string) {
	read := *m.readVersions.Load()
	for i, modified := range modificationTimes(m.opts.Files) {
		if !modified.Equal(read[i]) {
			edited = append(edited, m.opts.Files[i])
		}
	}
	return edited
}

// modificationTimes returns a time for each path, which is zero if the file cannot be found.
func modificationTimes(paths []string) []time.Time {
	times := make([]time.Time, len(paths))
	for i, path := range paths {
		if info, err := os.Stat(path); err == nil {
			times[i] = info.ModTime()
		}
	}
	return times
}

type definedEntries struct{ services, checks map[string]bool }

// anchor makes the paths of a layer that has just been parsed start from dir. An entry that is merged into an earlier
// one keeps that one's directory, unless it names another.
func (d definedEntries) anchor(layer *plan.Layer, dir string) {
	for name, service := range layer.Services {
		isMerged := service.Override == plan.Merge && d.services[name]
		d.services[name] = service.Override != plan.Remove
		needsDefault := d.services[name] && !isMerged
		if service.WorkingDir != "" || needsDefault {
			service.WorkingDir = startingFrom(dir, service.WorkingDir)
		}
	}
	for name, check := range layer.Checks {
		isMerged := check.Override == plan.Merge && d.checks[name]
		d.checks[name] = check.Exec != nil || isMerged
		if exec := check.Exec; exec != nil {
			// A check with "service-context" has the directory of that service.
			needsDefault := exec.ServiceContext == "" && !isMerged
			if exec.WorkingDir != "" || needsDefault {
				exec.WorkingDir = startingFrom(dir, exec.WorkingDir)
			}
		}
		if check.HTTP != nil && check.HTTP.Trust.CAFile != "" {
			check.HTTP.Trust.CAFile = startingFrom(dir, check.HTTP.Trust.CAFile)
		}
	}
	for _, target := range layer.LogTargets {
		if target.Trust.CAFile != "" {
			target.Trust.CAFile = startingFrom(dir, target.Trust.CAFile)
		}
	}
}

// startingFrom joins a relative path to dir. A path that begins with a variable, such as ${HOME}, counts as absolute.
func startingFrom(dir, path string) string {
	beginsWithVariable := strings.HasPrefix(path, "$") && !strings.HasPrefix(path, "${replica}")
	if filepath.IsAbs(path) || beginsWithVariable {
		return path
	}
	return filepath.Join(dir, path)
}
