package servicelog

import (
	"context"
	"time"
)

// turnLength is how long a reader works before it lets another have its turn.
const turnLength = 2 * time.Millisecond

// pacer makes long reads take turns, so that together they use at most half of the processors.
// Otherwise the goroutines that drain the services' pipes and supervise the services would have to
// queue behind every search. A reader needs no turn for its first turnLength, so a short read never
// waits.
type pacer struct {
	ctx   context.Context
	turns chan struct{}
	// began is when the latest turn began.
	began   time.Time
	hasTurn bool
}

func (h *Hub) newPacer(ctx context.Context) *pacer {
	return &pacer{ctx: ctx, turns: h.turns, began: time.Now()}
}

// pace waits for another turn if the present one is over. It returns the context's error.
func (p *pacer) pace() error {
	if time.Since(p.began) < turnLength {
		return nil
	}
	p.release()
	select {
	case p.turns <- struct{}{}:
		p.began = time.Now()
		p.hasTurn = true
	case <-p.ctx.Done():
	}
	return p.ctx.Err()
}

// release gives up the turn. A reader must call it before anything that may block, and when it has
// finished.
func (p *pacer) release() {
	if p.hasTurn {
		p.hasTurn = false
		<-p.turns
	}
}
