package supervise

import (
	"golang.org/x/sys/unix"

	"github.com/pebble/pebble/internals/plan"
)

// This file is the disk of the simulator's world. A service declares at most one file.

const editedContents = "edited"

// contentsOf returns the text of the file that a revision declares, or "". The revision may be nil.
func contentsOf(revision *plan.Revision) string {
	if revision == nil || len(revision.Files) == 0 {
		return ""
	}
	// The prefix tells an empty file from none.
	return "file:" + revision.Files[0].Data
}

// putFiles writes a revision's file, unless the disk is full.
func (w *world) putFiles(s *fakeService, revision *plan.Revision) error {
	contents := contentsOf(revision)
	if contents == s.onDisk {
		return nil
	}
	if w.faulty && w.now.Before(w.diskFullUntil) {
		w.seen["a write fails"] = true
		return unix.ENOSPC
	}
	for _, p := range s.processes {
		inCore := w.core.processes[p.id]
		isStarting := p.spawned && inCore != nil && inCore.phase == starting
		if isStarting && contents != contentsOf(p.config) {
			violated("other files are written for %s between a spawn and its readiness", s.name)
		}
	}
	w.tracef("> disk of %s: %q", s.name, contents)
	s.onDisk = contents
	return nil
}

// load has a process read the file that is on the disk now.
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
	p.isImmune = p.isImmune && p.loaded != sickContents
}

// editFile changes a declared file from outside. The daemon looks once its own writes are out of the way.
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

// checkFilesAtRest holds once the faults have ceased.
func (w *world) checkFilesAtRest() {
	for _, name := range serviceNames {
		s := w.service(name)
		if s.onDisk == editedContents || w.core.services[name] != nil && w.core.services[name].work != nil {
			continue
		}
		p := s.live()
		if p != nil && len(s.processes) == 1 && w.core.services[name].update == nil {
			if own := contentsOf(w.core.processes[p.id].revision); s.onDisk != own {
				violated("at rest, %s runs with the file %q, but the disk has %q", name, own, s.onDisk)
			}
		}
	}
}
