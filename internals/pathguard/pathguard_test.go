package pathguard

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "gopkg.in/check.v1"
)

func Test(t *testing.T) {
	Suite(&guardSuite{t})
	TestingT(t)
}

// guardSuite runs its tests on synctest's fake clock. They use only Check, because a failed Assert
// inside synctest would end the whole run.
type guardSuite struct{ t *testing.T }

// mount stands for a file system that hangs until recovered is closed. It counts the calls that
// reach it.
type mount struct {
	recovered chan struct{}
	calls     atomic.Int32
}

func (m *mount) read(visit func(string)) (string, error) {
	m.calls.Add(1)
	visit("/mnt/file")
	<-m.recovered
	return "text", nil
}

// withHungMount runs a test, lets the mount recover, and checks that no queue is left behind.
func (s *guardSuite) withHungMount(c *C, test func(m *mount)) {
	synctest.Test(s.t, func(*testing.T) {
		m := &mount{recovered: make(chan struct{})}
		test(m)
		close(m.recovered)
		synctest.Wait()
		c.Check(queues.byKey, HasLen, 0)
	})
}

func (*guardSuite) SetUpTest(c *C) { mountTable = c.MkDir() + "/mountinfo" }

func answers(func(string)) (string, error) { return "answer", nil }

func (s *guardSuite) TestAHungPathIsNamedAndHoldsUpNoOtherKey(c *C) {
	s.withHungMount(c, func(m *mount) {
		began := time.Now()
		_, err := Do(context.Background(), "key", m.read)
		c.Check(err, DeepEquals, &HungError{"/mnt/file"})
		_, err = Do(context.Background(), "key", m.read)
		c.Check(err, DeepEquals, &HungError{"/mnt/file"})
		text, err := Do(context.Background(), "other", answers)
		c.Check(err, IsNil)
		c.Check(text, Equals, "answer")
		c.Check(time.Since(began), Equals, Timeout, Commentf("only the first call waits"))
	})
}

func (s *guardSuite) TestADayOfRetriesLosesOneThread(c *C) {
	s.withHungMount(c, func(m *mount) {
		for end := time.Now().Add(24 * time.Hour); time.Now().Before(end); time.Sleep(time.Minute) {
			_, err := Do(context.Background(), "key", m.read)
			c.Check(IsHung(err), Equals, true)
		}
		c.Check(m.calls.Load(), Equals, int32(1))
	})
}

func (s *guardSuite) TestAPathIsTriedAgainWhenTheMountsChange(c *C) {
	s.withHungMount(c, func(m *mount) {
		_, _ = Do(context.Background(), "key", m.read)
		c.Check(os.WriteFile(mountTable, []byte("another mount"), 0o644), IsNil)
		for range 2 {
			text, err := Do(context.Background(), "key", answers)
			c.Check(err, IsNil)
			c.Check(text, Equals, "answer")
		}
	})
}

func (s *guardSuite) TestWorkThatMovesOnMayTakeLong(c *C) {
	s.withHungMount(c, func(*mount) {
		_, err := Do(context.Background(), "key", func(visit func(string)) (string, error) {
			for range 10 {
				visit("/slow")
				time.Sleep(Timeout / 2)
			}
			return "", nil
		})
		c.Check(err, IsNil)
	})
}

func (s *guardSuite) TestADeadlineBlamesThePathAndACancellationDoesNot(c *C) {
	s.withHungMount(c, func(m *mount) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, err := Do(ctx, "key", m.read)
		c.Check(err, DeepEquals, &HungError{"/mnt/file"})

		stopped := errors.New("stopped")
		ctx, stop := context.WithCancelCause(context.Background())
		stop(stopped)
		_, err = Do(ctx, "key", m.read)
		c.Check(err, Equals, stopped)
		c.Check(m.calls.Load(), Equals, int32(1))
	})
}

func (s *guardSuite) TestALateResultIsUndone(c *C) {
	var undone []string
	s.withHungMount(c, func(m *mount) {
		_, err := DoOrUndo(context.Background(), "key", m.read, func(text string) { undone = append(undone, text) })
		c.Check(IsHung(err), Equals, true)
	})
	c.Check(undone, DeepEquals, []string{"text"})
}

func (s *guardSuite) TestEachPassesItemsThatHang(c *C) {
	s.withHungMount(c, func(m *mount) {
		began := time.Now()
		endedAfter := make([]time.Duration, 4)
		Each([]string{"hung", "", "also hung", ""}, func(i int, key string) {
			if key != "" {
				_, _ = Do(context.Background(), key, m.read)
			}
			endedAfter[i] = time.Since(began)
		})
		c.Check(endedAfter, DeepEquals, []time.Duration{Timeout, slowItem, slowItem + Timeout, 2 * slowItem})
	})
}
