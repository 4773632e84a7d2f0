package logstate

import (
	"time"

	"github.com/pebble/pebble/internals/servicelog"
)

const (
	// A batch of eagerBatch lines is sent at once, without waiting for more. Lines that are already in the
	// feed (the queue of services' output) still join it, up to maxBatch, so that a log server with a long
	// round trip can keep up with a burst.
	eagerBatch = 100
	maxBatch   = 1000
	// A batch stops growing at maxBatchBytes of text. The last take from the feed may carry it past that
	// size.
	maxBatchBytes = 256 << 10
)

// outbox holds the lines that are still to be sent to a target: the current batch, and the feed that queues
// the rest. Only one forwarder (the goroutine that sends the lines) uses it at a time, and it outlives a
// forwarder that is replaced.
type outbox struct {
	feed  *servicelog.Feed
	batch []servicelog.Entry
	// repeats has what offsetRepeat remembers of each service, by the service's name.
	repeats map[string]*instant
}

// instant is what a service has written in its latest millisecond, which is the resolution of a line's
// time.
type instant struct {
	time time.Time
	// offset is added to the time of each line in that millisecond.
	offset time.Duration
	// messages are the texts that have been seen since the offset last grew.
	messages map[string]bool
}

// fill tops up the batch from the feed, and reports whether the batch is large enough to be sent at once.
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

// offsetRepeat adds a nanosecond to the time of a line that repeats within a millisecond, and to the lines
// after it in that millisecond. Loki mistakes the same text at the same time for a line that was sent
// twice, and would drop it.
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
