package proxy

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// The manual states each of these bounds, so update it if one changes.
const (
	maxClients = 16384
	// memoryPerClient is about what a client with a request under way costs. Clients may use half of a memory limit.
	memoryPerClient = 96 << 10
	maxWaiting      = 4096
	// maxLargeHeaders is how many requests may have headers of more than largeHeader bytes at once.
	maxLargeHeaders = 256
	maxLargeBuffers = 128
	// maxSplices bounds the pipes that the kernel's splice needs. Each has two descriptors, and holds up to 1 MiB.
	maxSplices = 16
	// minIdleToEvict keeps a connection that is in use from being taken for idle between two of its requests.
	minIdleToEvict = time.Second
)

// Budget bounds what all Ports together may use.
type Budget struct {
	clients, descriptors, waiting, largeHeaders, largeBuffers, splices slots

	mu sync.Mutex
	// idle has the HTTP clients that have no request under way, longest idle first.
	idle list.List
}

// NewBudget returns the budget of a daemon that may open so many descriptors, and use so many bytes of memory. A
// memory of 0 means no limit.
func NewBudget(descriptors, memory int) *Budget {
	// The rest of the descriptors are for spawns, services' output, probes and the API.
	reserved := min(descriptors/2, 256+descriptors/8)
	b := new(Budget)
	b.descriptors.limit = int64(descriptors - reserved)
	// Idle clients must leave some descriptors for the connections to servers.
	b.clients.limit = min(maxClients, b.descriptors.limit*3/4)
	if memory > 0 {
		b.clients.limit = min(b.clients.limit, int64(memory/2/memoryPerClient))
	}
	b.waiting.limit = maxWaiting
	b.largeHeaders.limit = maxLargeHeaders
	b.largeBuffers.limit = maxLargeBuffers
	b.splices.limit = min(maxSplices, int64(reserved/8))
	return b
}

// slots counts the users of something that is limited.
type slots struct {
	used  atomic.Int64
	limit int64
}

func (s *slots) take() bool {
	if s.used.Add(1) > s.limit {
		s.give()
		return false
	}
	return true
}

func (s *slots) give() { s.used.Add(-1) }

// admitClient takes a place and a descriptor for a client that has just connected, and reports whether it could.
func (b *Budget) admitClient() bool {
	if !b.takeOrEvict(&b.clients) {
		return false
	}
	if !b.takeOrEvict(&b.descriptors) {
		b.clients.give()
		return false
	}
	return true
}

func (b *Budget) releaseClient() {
	b.descriptors.give()
	b.clients.give()
}

// takeOrEvict takes a slot. If there is none, it first closes the connection that has been idle for longest, so that
// clients which send nothing cannot lock out those which do.
func (b *Budget) takeOrEvict(s *slots) bool {
	for !s.take() {
		client := b.takeLongestIdle()
		if client == nil {
			return false
		}
		client.port.shed(IdleClientClosed)
		client.closeNow()
	}
	return true
}

func (b *Budget) takeLongestIdle() *httpClient {
	b.mu.Lock()
	defer b.mu.Unlock()
	front := b.idle.Front()
	if front == nil {
		return nil
	}
	client := front.Value.(*httpClient)
	if time.Since(client.idleSince) < minIdleToEvict {
		return nil
	}
	b.idle.Remove(front)
	client.idleEntry = nil
	return client
}

// setIdle records whether an HTTP client is between requests.
func (b *Budget) setIdle(client *httpClient, isIdle bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if client.idleEntry != nil {
		b.idle.Remove(client.idleEntry)
		client.idleEntry = nil
	}
	if isIdle {
		client.idleSince = time.Now()
		client.idleEntry = b.idle.PushBack(client)
	}
}
