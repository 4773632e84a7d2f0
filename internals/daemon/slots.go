// This file has the rules for when a non-admin's request takes a slot of one of the semaphores in limits.go. An
// admin's request never takes a slot, and neither does a request to a route that is open to anyone, such as health.
//
// A GET holds a building slot while its handler makes the reply. If the reply turns out not to be small, the request
// exchanges that slot for a sending slot, which it holds until the client has read the reply.

package daemon

import (
	"errors"
	"net/http"
	"time"
)

var errDropped = errorf(http.StatusServiceUnavailable, "the connection was dropped to make room for others")

// noSlotError means that a reply was discarded unsent, because every slot for sending a reply of its size was taken.
type noSlotError struct{ needed *semaphore }

func (noSlotError) Error() string { return "there is no room to send the reply" }

// runCapped runs the handler of a GET within the caps on replies.
//
// A reply that finds no free sending slot is discarded, and is built again once the request has a slot. Keeping it
// would take memory for every request in the queue. Keeping the building slot would make small replies wait too.
func (r *request) runCapped(handle func(*request) error) error {
	// The deferred calls also free the slots if the handler panics, which net/http survives.
	defer r.releaseBuilding()
	defer r.releaseSending()
	for {
		if err := r.acquireBuilding(); err != nil {
			return err
		}
		err := handle(r)
		r.releaseBuilding()
		noSlot, ok := errors.AsType[noSlotError](err)
		if !ok {
			return err
		}
		if err := r.acquireSending(noSlot.needed); err != nil {
			return err
		}
	}
}

// finishBuilding is called before the first byte of a reply is written, with the memory that the reply keeps until
// its client has read it. It returns a noSlotError if the reply cannot be sent yet.
func (r *request) finishBuilding(size int) error {
	if !r.building {
		return nil
	}
	r.releaseBuilding()
	if size <= smallReplyBytes {
		return nil
	}
	needed := r.api.limits.mediumReplies
	if size > mediumReplyBytes {
		needed = r.api.limits.largeReplies
	}
	if r.sending == needed {
		return nil
	}
	r.releaseSending()
	if !needed.tryAcquire() {
		return noSlotError{needed}
	}
	r.sending = needed
	return nil
}

func (r *request) acquireBuilding() error {
	if r.conn.admin.Load() {
		return nil
	}
	err := r.acquire(r.api.limits.building)
	r.building = err == nil
	return err
}

func (r *request) releaseBuilding() {
	if r.building {
		r.building = false
		r.api.limits.building.release()
	}
}

func (r *request) acquireSending(slots *semaphore) error {
	if r.conn.admin.Load() {
		return nil
	}
	if err := r.acquire(slots); err != nil {
		return err
	}
	r.sending = slots
	return nil
}

func (r *request) releaseSending() {
	if r.sending != nil {
		r.sending.release()
		r.sending = nil
	}
}

// withSlot does some work while it holds a slot. The work must not wait for the client.
func (r *request) withSlot(slots *semaphore, work func() error) error {
	if r.conn.admin.Load() {
		return work()
	}
	if err := r.acquire(slots); err != nil {
		return err
	}
	defer slots.release()
	return work()
}

// acquire waits for a slot. A request leaves the queue when its connection is dropped, so the caps on connections
// also bound the queue.
func (r *request) acquire(slots *semaphore) error {
	ctx := r.conn.open
	if r.ProtoMajor > 1 {
		// An HTTP/2 client can cancel one request and keep its connection.
		ctx = r.Context()
	}
	if slots.acquire(ctx) != nil {
		return errDropped
	}
	// Callers that time out and try again would otherwise have the queue fill with replies that nobody reads.
	if r.Context().Err() != nil && r.conn.hasHungUp() {
		slots.release()
		return errDropped
	}
	return nil
}

// dropIfStalled calls write, which sends a piece of a reply to the client. If write has been blocked for stallGrace,
// and another request is waiting for this request's sending slot, the slot is handed over and the client is dropped.
func (r *request) dropIfStalled(write func() error) error {
	slots := r.sending
	if slots == nil {
		return write()
	}
	written := make(chan struct{})
	handedOver := make(chan bool, 1)
	stalled := time.AfterFunc(stallGrace, func() {
		select {
		case slots.handover <- struct{}{}:
			r.drop()
			handedOver <- true
		case <-written:
			handedOver <- false
		}
	})
	err := write()
	close(written)
	if !stalled.Stop() && <-handedOver {
		r.sending = nil
		return errDropped
	}
	return err
}
