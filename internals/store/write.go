package store

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"
)

// This file has the five ways to write, and the background writer. The package comment compares them.

const (
	commitTimeout = 10 * time.Second
	closeTimeout  = 2 * time.Second
	// pause is how long PutSoon waits before it wakes the background writer.
	pause = 10 * time.Millisecond
	// The wait before a failed write is retried doubles from firstRetry up to slowestRetry.
	firstRetry   = 100 * time.Millisecond
	slowestRetry = 5 * time.Second

	// typicalLine sizes a batch's buffer, so that it seldom has to grow.
	typicalLine = 512
)

var (
	errStuck  = errors.New("the disk does not answer")
	errClosed = errors.New("the daemon is shutting down")
)

// Put queues records to be written at once, without a sync. It never blocks. If a key is given several values
// before the write, the earlier values may never be written.
func (s *Store) Put(recs ...Record) {
	s.PutLater(recs...)
	s.wake()
}

// PutSoon is Put after a short pause, which keeps the writing out of the way of
// the work that is being recorded, and gathers a burst into one write.
func (s *Store) PutSoon(recs ...Record) {
	s.PutLater(recs...)
	if !s.pausing.Swap(true) {
		time.AfterFunc(pause, func() {
			if s.pausing.Swap(false) {
				s.wake()
			}
		})
	}
}

// PutLater queues records to go with the next write, or with Close. A key that
// is deleted before then never reaches the disk.
func (s *Store) PutLater(recs ...Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.path != "" && s.disabled == nil {
		for _, rec := range recs {
			s.queue.add(rec)
		}
	}
}

// Write is like Put, but does the writing itself and waits for it. On success the records outlive the
// process, though not a power cut. On failure they stay queued, and are retried.
func (s *Store) Write(recs ...Record) error {
	if s.path == "" {
		return nil
	}
	s.PutLater(recs...)
	if err := s.acquire(time.After(s.timeout)); err != nil {
		return err
	}
	defer s.release()
	err := s.flush(transaction{})
	if err != nil || s.journal.needsCompaction() {
		s.wake()
	}
	return err
}

// Commit makes all of recs durable, after whatever is queued, or else saves
// none of them and returns an error. It gives up on the disk after ten seconds.
func (s *Store) Commit(recs ...Record) error {
	if s.path == "" {
		return nil
	}
	line, err := appendRecords(nil, recs...)
	if err != nil {
		return err
	}
	timeout := time.After(s.timeout)
	if err := s.acquire(timeout); err != nil {
		return err
	}
	var decided atomic.Bool
	tx := transaction{recs, line, func() bool { return !decided.Swap(true) }}
	done := make(chan error, 1)
	go func() {
		defer s.release()
		done <- s.flush(tx)
		if s.journal.needsCompaction() {
			s.wake()
		}
	}()
	select {
	case err := <-done:
		return err
	case <-timeout:
		if tx.decide() {
			return s.saveError(errStuck)
		}
		// The writer decided first, so the records became durable just before the timeout.
		return nil
	}
}

// transaction is the records of one Commit.
type transaction struct {
	recs []Record
	// line is recs, encoded as one line of the file.
	line []byte
	// decide settles the race between the sync and the timeout, and returns true only to its first caller. If
	// the writer is first, the transaction is kept. If the timeout is first, the writer undoes it.
	decide func() bool
}

// Close writes what is queued, and waits two seconds at most. Nothing is saved after Close.
func (s *Store) Close() error {
	s.mu.Lock()
	unused := s.path == "" || s.disabled != nil
	s.disabled = cmp.Or(s.disabled, s.saveError(errClosed))
	s.mu.Unlock()
	if unused {
		return nil
	}
	close(s.closed)
	done := make(chan error, 1)
	go func() {
		s.disk <- struct{}{}
		defer s.release()
		done <- cmp.Or(s.flush(transaction{}), s.saveError(s.journal.close()))
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(closeTimeout):
		return s.saveError(errStuck)
	}
}

// acquire takes the lock on the journal, which is the open state file. It fails at the timeout, or if the
// store is disabled. A nil timeout waits for ever.
func (s *Store) acquire(timeout <-chan time.Time) error {
	select {
	case s.disk <- struct{}{}:
	case <-timeout:
		return s.saveError(errStuck)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disabled != nil {
		s.release()
	}
	return s.disabled
}

func (s *Store) release() { <-s.disk }

// flush writes the queued records, and then commits tx unless that is zero. The caller holds the lock on the
// journal.
func (s *Store) flush(tx transaction) error {
	// Whatever a PutSoon has queued goes with this write, so its timer need not wake the writer.
	s.pausing.Store(false)
	s.mu.Lock()
	taken := s.queue.take(tx.recs)
	s.mu.Unlock()

	// Each queued record gets a line of its own, so that damage to one line loses no other record.
	lines := make([]byte, 0, len(taken)*typicalLine)
	recs := make([]Record, 0, len(taken))
	var unencodable error
	for _, rec := range taken {
		if longer, err := appendRecords(lines, rec); err != nil {
			unencodable = err
		} else {
			lines = longer
			recs = append(recs, rec)
		}
	}

	var err error
	switch {
	case tx.line != nil:
		err = s.trackHealth(func() error { return s.journal.commit(append(lines, tx.line...), tx.decide) })
	case len(lines) > 0 || s.journal.damaged:
		err = s.trackHealth(func() error { return s.journal.append(lines) })
	}
	if unencodable != nil {
		s.setFault(s.saveError(unencodable))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.queue.failed(recs)
		return err
	}
	s.queue.written(append(recs, tx.recs...))
	return nil
}

// trackHealth runs write and records its outcome as the store's health. A write that hangs for half of
// s.timeout counts as a fault while it lasts.
func (s *Store) trackHealth(write func() error) error {
	timedOut := make(chan struct{})
	watchdog := time.AfterFunc(s.timeout/2, func() {
		s.setFault(s.saveError(errStuck))
		close(timedOut)
	})
	err := s.saveError(write())
	if !watchdog.Stop() {
		<-timedOut
	}
	s.setFault(err)
	return err
}

// wake starts the background writer, unless it runs or is waiting to retry.
func (s *Store) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.path == "" || s.disabled != nil {
		return
	}
	s.wanted = true
	if !s.running {
		s.running = true
		go s.run()
	}
}

// run is the background writer. Its goroutine exists only while there is work.
func (s *Store) run() {
	var backoff time.Duration
	for s.stillWanted() && s.acquire(nil) == nil {
		err := s.flush(transaction{})
		if err == nil && s.journal.needsCompaction() {
			// If compacting fails, nothing is lost, and it is tried again once the file has grown further.
			_ = s.journal.compact()
		}
		s.release()
		if err != nil {
			backoff = min(max(2*backoff, firstRetry), slowestRetry)
			select {
			case <-time.After(backoff):
				s.wake()
			case <-s.closed:
			}
		}
	}
}

// stillWanted reports whether wake has been called since the last round. If not, it marks the writer as
// ended.
func (s *Store) stillWanted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = s.wanted
	s.wanted = false
	return s.running
}
