package servstate

import (
	"context"
	"slices"

	"github.com/pebble/pebble/internals/plan"
	"github.com/pebble/pebble/internals/supervise"
)

// This file puts services' declared files in place, and tells the core when someone else has edited them. Every
// write runs in the spawn queue, so that a service's files are written in the order in which the core asked.

// Writer writes the files that services declare.
type Writer interface {
	// Put makes the disk hold exactly these files for a service.
	Put(ctx context.Context, service string, files []plan.File) error
	// PutInPlace is like Put, but may succeed on a full disk, by giving up the atomic replacement of each file.
	PutInPlace(ctx context.Context, service string, files []plan.File) error
	// Edited names the entries of "files" that no longer hold what Put last wrote.
	Edited(ctx context.Context, service string) plan.Changes
}

// putFiles writes a revision's files. A nil revision takes the service's files away.
func (m *Manager) putFiles(ctx context.Context, service string, revision *plan.Revision) error {
	return m.putFilesWith(ctx, m.opts.Writer.Put, service, revision)
}

// insistOnFiles is putFiles for files that must be put back, or that a process is about to start with. A full disk must
// not leave a bad config in place, nor keep a service down whose files have to name a new private port.
func (m *Manager) insistOnFiles(ctx context.Context, service string, revision *plan.Revision) error {
	return m.putFilesWith(ctx, m.opts.Writer.PutInPlace, service, revision)
}

// putFilesToSpawn is insistOnFiles with the error in the form that a Spawned needs.
func (m *Manager) putFilesToSpawn(ctx context.Context, revision *plan.Revision) error {
	if err := m.insistOnFiles(ctx, revision.Name, revision); err != nil {
		return supervise.WriteError{Err: err}
	}
	return nil
}

func (m *Manager) putFilesWith(
	ctx context.Context, put func(context.Context, string, []plan.File) error, service string, revision *plan.Revision,
) error {
	var files []plan.File
	if revision != nil {
		files = revision.Filled().Files
	}
	if len(files) > 0 {
		m.writesMu.Lock()
		m.writes[service]++
		m.writesMu.Unlock()
	}
	err := put(ctx, service, files)
	if err == nil && len(files) > 0 && revision.PrivatePorts() != nil {
		m.writesMu.Lock()
		m.writtenPorts[service] = revision.PrivatePorts()
		m.writesMu.Unlock()
	}
	return err
}

// filesHaveOtherPorts reports whether the declared files of a process were last written with another's private ports.
func (m *Manager) filesHaveOtherPorts(process *plan.Revision) bool {
	m.writesMu.Lock()
	defer m.writesMu.Unlock()
	written := m.writtenPorts[process.Name]
	return written != nil && !process.SameFiles(process.At(written))
}

// removeFiles takes away the files of a service that has left the plan.
func (m *Manager) removeFiles(service string) {
	m.spawns.add(job{service: service, run: func() {
		if err := m.putFiles(m.cleanupContext, service, nil); err != nil {
			m.opts.Log.Printf("Warning: cannot take away the files of service %q: %v", service, err)
		}
		m.writesMu.Lock()
		defer m.writesMu.Unlock()
		delete(m.writes, service)
		delete(m.writtenPorts, service)
	}})
}

// RemoveFilesOfAbsent takes away the files that an earlier daemon wrote for services which are not in the plan.
func (m *Manager) RemoveFilesOfAbsent(services []string) {
	m.planMu.Lock()
	defer m.planMu.Unlock()
	for _, service := range slices.Sorted(slices.Values(services)) {
		if m.plan.Configs[service] == nil {
			m.removeFiles(service)
		}
	}
}

// lookForEdits tells the core if a service's files have been changed from outside. The finding is dropped if a
// write has begun meanwhile, as it could otherwise be held against the process that follows that write.
func (m *Manager) lookForEdits(service string) {
	m.writesMu.Lock()
	writes := m.writes[service]
	m.writesMu.Unlock()
	if writes == 0 {
		return
	}
	edited := m.opts.Writer.Edited(m.cleanupContext, service)
	m.writesMu.Lock()
	defer m.writesMu.Unlock()
	if len(edited) > 0 && m.writes[service] == writes {
		m.post(supervise.FilesEdited{Service: service, Inputs: edited})
	}
}
