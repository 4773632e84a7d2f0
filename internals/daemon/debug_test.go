package daemon

import (
	"context"
	"path/filepath"
	"reflect"
	"regexp"
	"sync"
	"testing"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

func Test(t *testing.T) { TestingT(t) }

type debugSuite struct{}

var _ = Suite(&debugSuite{})

// mutexesOf returns every mutex that is a field of the struct that manager points to. No input can make a manager hang,
// so a test has to reach into its private fields to get that effect.
func mutexesOf(manager any) (mutexes []sync.Locker) {
	for _, field := range reflect.ValueOf(manager).Elem().Fields() {
		switch mutex := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(type) {
		case *sync.Mutex:
			mutexes = append(mutexes, mutex)
		case *sync.RWMutex:
			mutexes = append(mutexes, mutex)
		}
	}
	return mutexes
}

func (*debugSuite) TestDebugRoutesAnswerWhileTheManagersAreBlocked(c *C) {
	dir := c.MkDir()
	socket := filepath.Join(dir, "socket")
	d, err := Start(Options{Dir: dir, Socket: socket, Hold: true, Quiet: true, NeedAPI: true})
	c.Assert(err, IsNil)
	defer d.Wait()
	defer d.Stop()
	// Each request has a new connection, so it is accepted and identified while the locks are held.
	admin, err := client.New(client.Config{Socket: socket, OneShot: true})
	c.Assert(err, IsNil)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	o := d.Overlord()
	for _, manager := range []any{o.Plans, o.Services, o.Checks, o.State, o.Identities, o.Logs} {
		mutexes := mutexesOf(manager)
		c.Assert(mutexes, Not(HasLen), 0, Commentf("%T", manager))
		for _, mutex := range mutexes {
			mutex.Lock()
			defer mutex.Unlock()
		}
	}
	// This request wakes the services' loop, which then blocks on its manager's lock.
	go func() { _, _ = o.Services.Request(client.ServiceActionStart, []string{"web"}) }()

	// A goroutine's stack has no empty line in it.
	blockedLoop := regexp.MustCompile(`\[sync\.\w+\.Lock\]:\n(.+\n)*.*servstate\.\(\*Manager\)\.loop`)
	var stacks []byte
	for !blockedLoop.Match(stacks) {
		last := stacks
		stacks, err = admin.Stacks(ctx)
		c.Assert(err, IsNil, Commentf("%s", last))
	}
	_, err = admin.Profile(ctx, client.ProfileHeap, 0)
	c.Check(err, IsNil)
	_, err = admin.Profile(ctx, client.ProfileCPU, time.Millisecond)
	c.Check(err, IsNil)

	// An ordinary route does hang meanwhile.
	soon, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	_, err = admin.Status(soon)
	c.Check(err, testutil.ErrorIs, context.DeadlineExceeded)
}
