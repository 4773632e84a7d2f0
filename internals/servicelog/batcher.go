package servicelog

import "context"

const (
	// A batch is emitted once it has readBatch entries, or is cut from batchText bytes of output.
	readBatch = 512
	batchText = 64 << 10
	// searchStep is how many entries are searched between two looks at the clock.
	searchStep = 8
)

// batcher cuts chunks into entries, and emits in batches those that a query keeps.
type batcher struct {
	*pacer
	query Query
	emit  func([]Entry) error
	batch []Entry
	text  int // the size of the chunks that the batch pins
}

func (r *Reader) newBatcher(ctx context.Context, emit func([]Entry) error) *batcher {
	return &batcher{pacer: r.hub.newPacer(ctx), query: r.query, emit: emit}
}

func (b *batcher) add(c chunk) error {
	if b.query.isTooOld(c) {
		return b.pace()
	}
	size := len(c.text)
	for c.text != "" {
		if b.batch = c.take(b.batch, readBatch, false); len(b.batch) == readBatch {
			if err := b.flush(); err != nil {
				return err
			}
		}
	}
	if b.text += size; b.text >= batchText {
		return b.flush()
	}
	return b.pace()
}

// flush searches the batch, emits what is left of it, and empties it.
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
		b.release()
		err = b.emit(kept)
	}
	clear(b.batch) // or it would pin their text
	b.batch, b.text = b.batch[:0], 0
	return err
}
