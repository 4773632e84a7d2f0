package servicelog

import "context"

const (
	// A batch is emitted once it has readBatch entries, or once its chunks (pieces of output that
	// arrived together) add up to batchText bytes.
	readBatch = 512
	batchText = 64 << 10
	// searchStep is how many entries are filtered between two checks of whether the reader's turn is over.
	// Long reads take turns, so that they leave processors free.
	searchStep = 8
)

// batcher cuts chunks of output into entries, filters the entries with a query, and emits them in
// batches.
type batcher struct {
	*pacer
	query Query
	emit  func([]Entry) error
	batch []Entry
	// text is the total size of the chunks that the batch's entries keep in memory.
	text int
}

func (r *Reader) newBatcher(ctx context.Context, emit func([]Entry) error) *batcher {
	return &batcher{pacer: r.hub.newPacer(ctx), query: r.query, emit: emit}
}

// add appends a chunk's lines to the batch, unless the chunk is too old for the query. It flushes the batch
// whenever that reaches readBatch entries or batchText bytes.
func (b *batcher) add(c chunk) error {
	if b.query.isTooOld(c) {
		return b.pace()
	}
	size := len(c.text)
	for c.text != "" {
		b.batch = c.take(b.batch, readBatch, false)
		if len(b.batch) == readBatch {
			if err := b.flush(); err != nil {
				return err
			}
		}
	}
	b.text += size
	if b.text >= batchText {
		return b.flush()
	}
	return b.pace()
}

// flush emits the entries of the batch that the query keeps, and empties the batch.
func (b *batcher) flush() error {
	kept := b.batch[:0]
	for i, entry := range b.batch {
		if i%searchStep == 0 {
			if err := b.pace(); err != nil {
				return err
			}
		}
		if !b.query.Omits(entry) {
			kept = append(kept, entry)
		}
	}
	var err error
	if len(kept) > 0 {
		// Give up the turn first, because emit may block on a slow client.
		b.release()
		err = b.emit(kept)
	}
	// Clear the old entries, or they would keep their text in memory.
	clear(b.batch)
	b.batch = b.batch[:0]
	b.text = 0
	return err
}
