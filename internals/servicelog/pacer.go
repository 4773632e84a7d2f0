package servicelog

import (
	"context"
	"time"
)

// turnLength is how long a reader works before it lets another have its turn.
const turnLength = 2 * time.Millisecond

// pacer makes long reads take turns on half of the processors. Otherwise the goroutines that drain the services'
// pipes and supervise them would queue behind every search. The first turn is free, so a short read never waits.
type pacer struct {
	ctx     context.Context
	turns   chan struct{}
	began   time.Time // of the latest turn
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
		p.began, p.hasTurn = time.Now(), true
	case <-p.ctx.Done():
	}
	return p.ctx.Err()
}

// release gives up the turn. It must be called before anything that may block, and at the end.
func (p *pacer) release() {
	if p.hasTurn {
		p.hasTurn = false
		<-p.turns
	}
}
