package store

import (
	"time"
)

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

// run is the background writer. It exists only while it has work.
func (s *Store) run() {
	for s.stillWanted() && s.acquire(nil) == nil {
		err := s.flush(nil)
		if err == nil && s.journal.bloated() {
			_ = s.journal.compact() // nothing is lost, and it is tried again as the file grows
		}
		s.release()
		if err != nil {
			s.retryLater()
			return
		}
	}
}

func (s *Store) stillWanted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = s.wanted
	s.wanted = false
	if !s.running {
		s.backoff = 0
	}
	return s.running
}

func (s *Store) retryLater() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disabled == nil {
		s.wanted = true
		s.backoff = min(max(2*s.backoff, firstRetry), slowestRetry)
		s.retry = time.AfterFunc(s.backoff, s.run)
	}
}
