package supervise

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
)

// This file is the disk of the simulator's world. Each service has one input file, which a user writes. The
// service's config may watch that file, read it as an env file, or copy it to a declared file. A service declares at
// most one file, which the daemon writes.

// These contents have a special meaning. Any other text is a file that works.
const (
	// badContents fails a preflight command or a reload command.
	badContents = "bad"
	// brokenContents cannot be read as an env file, or as the source of a declared file.
	brokenContents = "broken"
	// sickContents passes a preflight, but a process that loads it fails every probe.
	sickContents = "sick"
	// editedContents stands for a declared file that someone other than the daemon has changed.
	editedContents = "edited"
)

// read returns what the daemon would find if it read a config's files now.
func (w *world) read(config *plan.Config) Reading {
	s := w.service(config.Name)
	r := Reading{Config: config, Created: config.Creates != "" && s.made}
	if s.hashed != nil && s.hashed.Config == config && s.hashedWith == s.contents {
		r.Revision = s.hashed
		return r
	}
	var files plan.Contents
	if len(config.Watch) > 0 {
		files.Watched = plan.PairsOf(map[string]string{config.Watch[0]: s.contents})
	}
	if len(config.EnvFiles) > 0 {
		files.Env = map[string]string{"FILE": s.contents}
	}
	for _, variable := range config.EnvFrom {
		files.Env = map[string]string{variable.Name: s.contents}
	}
	for _, rule := range config.RulesToRead() {
		files.Sources = map[string][]plan.CopiedFile{rule.Path: {{Data: s.contents, Mode: 0o644}}}
	}
	// A watched file is only hashed, so no contents can make its reading fail.
	isOnlyHashed := len(config.EnvFiles) == 0 && len(files.Sources) == 0
	if s.contents == brokenContents && !isOnlyHashed {
		r.Err = errors.New("the file is broken")
		return r
	}
	r.Revision = config.With(files)
	s.hashed = r.Revision
	s.hashedWith = s.contents
	return r
}

func (w *world) readAll(configs []*plan.Config) (readings []Reading) {
	for _, config := range configs {
		readings = append(readings, w.read(config))
	}
	return readings
}

// answerReadFiles reads files for the core. One pass over the disk refreshes the readings of all services, so the
// core hears of those before it gets its answer.
func (w *world) answerReadFiles(e ReadFiles) {
	takes := pick(w.random, time.Millisecond, time.Millisecond, 40*time.Millisecond)
	// Readings that are asked for at the same moment share a pass.
	if w.readAsked.Equal(w.now) && w.readsFree.After(w.now) {
		takes = 0
	}
	w.readAsked = w.now
	w.inTurn(&w.readsFree, takes, func() {
		w.step(FilesChanged{Readings: w.readAll(ToRead(w.plan))})
		w.noteReadingEnds(e.ID)
		w.step(FilesRead{e.ID, w.readAll(e.Configs)})
	})
}

// write changes a service's input file. The daemon's watcher notices the change only half a second later.
func (w *world) write(name, contents string) {
	w.tracef("> write %s: %s", name, contents)
	w.service(name).contents = contents
	w.unseenWrites++
	w.after(500*time.Millisecond, func() {
		if config := w.plan.Configs[name]; config != nil && config.HasFiles() {
			w.step(FilesChanged{Readings: []Reading{w.read(config)}, Settled: true})
		}
		w.unseenWrites--
	})
}

// contentsOf returns the text of the file that a revision declares, or "". The revision may be nil.
func contentsOf(revision *plan.Revision) string {
	if revision == nil || len(revision.Files) == 0 {
		return ""
	}
	// The prefix tells an empty file from none.
	return "file:" + revision.Files[0].Data
}

// answerPutFiles puts a revision's file back, once the spawns that are under way have written theirs.
func (w *world) answerPutFiles(e PutFiles) {
	w.seen["files are put back"] = true
	s := w.service(e.Service)
	s.filePuts++
	w.inTurn(&w.spawnsFree, time.Millisecond, func() {
		s.filePuts--
		err := w.putFiles(s, e.Revision)
		w.step(FilesPut{e.Service, err})
	})
}

// putFiles writes a revision's declared file, unless the disk is full. The user is promised that the file of a
// process that is starting stays as it is, since the process may read it at any time until it is ready.
func (w *world) putFiles(s *fakeService, revision *plan.Revision) error {
	contents := contentsOf(revision)
	if contents == s.onDisk {
		return nil
	}
	if w.writeErr != nil {
		return w.writeErr
	}
	if w.faulty && w.now.Before(w.diskFullUntil) {
		w.seen["a write fails"] = true
		return unix.ENOSPC
	}
	for _, p := range s.processes {
		inCore := w.core.processes[p.id]
		isStarting := p.spawned && inCore != nil && inCore.phase == starting
		// One copy that is past its ready timeout must not keep the others from starting.
		isGivenUpOn := isStarting && inCore.overdue && w.hasCopies
		if isStarting && !isGivenUpOn && contents != contentsOf(p.config) {
			violated("other files are written for %s between a spawn and its readiness", s.name)
		}
	}
	w.tracef("> disk of %s: %q", s.name, contents)
	s.onDisk = contents
	return nil
}

// load has a process read its declared file. The user is promised that the process finds its own revision's file on
// the disk, unless someone else has edited it.
func (w *world) load(p *fakeProcess, revision *plan.Revision) {
	if p.service.onDisk != contentsOf(revision) && p.service.onDisk != editedContents {
		violated("%s loads %q, and not its own files", p.service.name, p.service.onDisk)
	}
	p.loaded = ""
	if len(revision.Files) > 0 {
		p.loaded = revision.Files[0].Data
	}
	p.loadedAt = w.now
	if p.firstLoads[revision.Hash].IsZero() {
		p.firstLoads[revision.Hash] = w.now
	}
	// A changed check that has yet to pass belongs to the revision that is loaded now, and is no longer a stranger's.
	adoptsNewCheck := p.service.checkWasChanged && !w.checks[p.service.name].HasPassed()
	if p.loaded == sickContents || adoptsNewCheck {
		p.isImmune = false
	}
}

// editFile changes a declared file from outside. The daemon looks at the file only after its own queued writes, and
// one of those may have undone the edit by then.
func (w *world) editFile(s *fakeService) {
	if s.onDisk == "" {
		return
	}
	w.tracef("> edit the file of %s", s.name)
	s.onDisk = editedContents
	w.inTurn(&w.spawnsFree, 0, func() {
		if s.onDisk == editedContents {
			w.seen["a declared file is edited"] = true
			w.step(FilesEdited{s.name, plan.Changes{"files./etc/" + s.name}})
		}
	})
}
