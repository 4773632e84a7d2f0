package daemon

import "context"

// gate lets a few requests through at once, in order. Unlike a mutex, it keeps
// no request waiting whose connection was dropped, so its queue is bounded too.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }
