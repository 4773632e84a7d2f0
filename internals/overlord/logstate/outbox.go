package logstate

import (
	"time"

	"github.com/pebble/pebble/internals/servicelog"
)

const (
	// eagerBatch lines go at once. More join them if they are already waiting,
	// so that a distant target keeps up with a burst.
	eagerBatch    = 100
	maxBatch      = 1000
	maxBatchBytes = 256 << 10 // passed by one take from the feed at most
)

// outbox is what a target has yet to be sent. One forwarder at a time uses it.
type outbox struct {
	feed    *servicelog.Feed
	batch   []servicelog.Entry
	repeats map[string]*instant // by service
}

// instant is what a service has written in its latest millisecond.
type instant struct {
	time     time.Time
	offset   time.Duration
	messages map[string]bool // since offset last grew
}

// fill tops up the batch from the feed, and reports whether it should go at once.
func (o *outbox) fill() (eager bool) {
	size := 0
	for _, entry := range o.batch {
		size += len(entry.Message)
	}
	for size < maxBatchBytes {
		had := len(o.batch)
		o.batch = o.feed.Take(o.batch, min(had+eagerBatch, maxBatch))
		if len(o.batch) == had {
			break
		}
		for i := had; i < len(o.batch); i++ {
			size += len(o.batch[i].Message)
			o.offsetRepeat(&o.batch[i])
		}
	}
	return len(o.batch) >= eagerBatch || size >= maxBatchBytes
}

// offsetRepeat moves a repeated line, and those after it in its millisecond, on
// by a nanosecond. Loki takes the same text at the same time for a resend, and
// drops it.
func (o *outbox) offsetRepeat(entry *servicelog.Entry) {
	at := o.repeats[entry.Service]
	if at == nil {
		at = &instant{messages: make(map[string]bool)}
		o.repeats[entry.Service] = at
	}
	switch {
	case !at.time.Equal(entry.Time):
		at.time = entry.Time
		at.offset = 0
		clear(at.messages)
	case at.messages[entry.Message], len(at.messages) == maxBatch:
		at.offset = min(at.offset+1, time.Millisecond-1)
		clear(at.messages)
	}
	at.messages[entry.Message] = true
	entry.Time = entry.Time.Add(at.offset)
}

func (o *outbox) discard() {
	o.feed.Discard()
	o.batch = nil
	clear(o.repeats)
}
