package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/store"
	"github.com/pebble/pebble/internals/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Test(t *testing.T) { check.TestingT(t) }

// stateSuite begins each test with a state that saves nothing.
type stateSuite struct {
	*State
	path string
}

var _ = check.Suite(&stateSuite{})

func (s *stateSuite) SetUpTest(c *check.C) {
	s.State = New(store.Open(""), nil)
	s.path = filepath.Join(c.MkDir(), "state")
}

func (s *stateSuite) TearDownTest(c *check.C) { c.Check(s.store.Close(), check.IsNil) }

// restart adds the seeded records to the state file, and loads the file as the next daemon would. Unless the
// test has called Close, it is as if the previous daemon had been killed.
func (s *stateSuite) restart(c *check.C, seeded ...store.Record) {
	c.Assert(s.store.Close(), check.IsNil)
	seeder := store.Open(s.path)
	c.Assert(seeder.Write(seeded...), check.IsNil)
	c.Assert(seeder.Close(), check.IsNil)
	s.State = New(store.Open(s.path), nil)
}

// finished records a change with one task that has ended with err.
func (s *stateSuite) finished(err error) *Change {
	change := s.Begin(ChangeSpec{Kind: client.KindStart})
	change.AddTask(client.KindStart, "task").Finish(err)
	change.End()
	return change
}

func custom(uid uint32, key string) Occurrence {
	return Occurrence{UserID: &uid, Type: client.NoticeCustom, Key: key}
}

// present returns the notices that match now.
func (s *stateSuite) present(filter NoticeFilter) []Notice {
	return slices.Collect(s.Listed(s.Notices(filter)))
}

func (s *stateSuite) TestIDsGoOnAfterAnExitAndSkipAfterAKill(c *check.C) {
	s.restart(c)
	c.Check(s.finished(nil).ID(), check.Equals, "1")
	s.Close()
	s.restart(c)
	c.Check(s.finished(nil).ID(), check.Equals, "2")
	s.restart(c)
	c.Check(number(s.finished(nil).ID()), testutil.Above, idBlock)
}

func (s *stateSuite) TestIDsAreNotReusedAfterTheFileIsLost(c *check.C) {
	for range 3 {
		s.restart(c)
	}
	last := number(s.finished(nil).ID())
	c.Assert(s.store.Close(), check.IsNil)
	c.Assert(os.WriteFile(s.path, []byte("rubbish\n"), 0o600), check.IsNil)
	s.State = New(store.Open(s.path), nil)
	c.Check(number(s.finished(nil).ID()), testutil.Above, last)
}

func (s *stateSuite) TestInterruptedChangeEndsInErrorWithNoNotice(c *check.C) {
	s.restart(c)
	change := s.Begin(ChangeSpec{Kind: client.KindStart})
	change.AddTask(client.KindStart, "task").Start()
	s.restart(c)
	c.Check(s.Change(change.ID()).Info().Err, check.Matches, "(?s).*the daemon ended before this did.*")
	c.Check(s.present(NoticeFilter{}), check.HasLen, 0)
}

func (s *stateSuite) TestOldChangesGoWithTheirNotices(c *check.C) {
	first := s.finished(nil)
	for range maxEndedChanges {
		s.finished(nil)
	}
	c.Check(s.Change(first.ID()), check.IsNil)
	c.Check(s.Changes(client.ChangesAll, ""), check.HasLen, maxEndedChanges)
	c.Check(s.present(NoticeFilter{}), check.HasLen, maxEndedChanges)
}

func (s *stateSuite) TestPinnedChangesDoNotCrowdOutRequests(c *check.C) {
	var pinned []*Change
	for range maxEndedChanges + 1 {
		change := s.Begin(ChangeSpec{Kind: client.KindPerformCheck})
		change.Pin(true)
		change.End()
		pinned = append(pinned, change)
	}
	request := s.finished(nil)
	s.finished(nil)
	c.Check(s.Change(request.ID()), check.NotNil)
	c.Check(s.Change(pinned[0].ID()), check.NotNil)
	pinned[0].Pin(false)
	c.Check(s.Change(pinned[0].ID()), check.IsNil)
}

func (s *stateSuite) TestTextOfChangesIsBounded(c *check.C) {
	long := errors.New(strings.Repeat("x", 100<<10))
	for range maxEndedChanges {
		s.finished(long)
	}
	size := 0
	for _, change := range s.Changes(client.ChangesAll, "") {
		size += len(change.Err) + len(change.Tasks[0].Log[0])
	}
	c.Check(maxEndedText/2 < size && size <= maxEndedText, check.Equals, true, check.Commentf("%d", size))
}

func (s *stateSuite) TestHistoryForgetsTheQuietestService(c *check.C) {
	for i := range maxHistory {
		s.Remember(client.HistoryEntry{Service: fmt.Sprint(i)})
	}
	s.Remember(client.HistoryEntry{Service: "0"})
	c.Check(s.History([]string{"0"}), check.HasLen, 2)
	c.Check(s.History([]string{"1"}), check.HasLen, 0)
	c.Check(s.History(nil), check.HasLen, maxHistory)
}

func (s *stateSuite) TestHistoryIsBounded(c *check.C) {
	for i := range maxServiceHistory + 1 {
		s.Remember(client.HistoryEntry{Service: "loop", Reason: fmt.Sprint(i)})
	}
	c.Assert(s.History(nil), check.HasLen, maxServiceHistory)
	c.Check(s.History(nil)[0].Reason, check.Equals, "1")

	long := strings.Repeat("x", 100<<10)
	for i := range 10000 {
		s.Remember(client.HistoryEntry{Service: fmt.Sprint(i / 100), Reason: long})
	}
	size := 0
	for _, entry := range s.History(nil) {
		size += len(entry.Reason)
	}
	c.Check(size, testutil.AtMost, maxHistoryText)
	c.Check(s.History([]string{"loop"}), check.HasLen, 0)
	c.Check(s.History([]string{"99"}), check.HasLen, 100)
}

func (s *stateSuite) TestOneUsersFloodDisplacesOnlyTheirOwnNotices(c *check.C) {
	s.Raise(custom(1, "example.com/quiet"))
	for i := range maxCustomNotices + 10 {
		s.Raise(custom(2, fmt.Sprint("example.com/", i)))
	}
	c.Check(s.present(NoticeFilter{}), check.HasLen, maxCustomNotices)
	c.Check(s.present(NoticeFilter{Keys: []string{"example.com/quiet", "example.com/0"}}), check.HasLen, 1)
	c.Check(s.present(NoticeFilter{UserID: new(uint32(1))}), check.HasLen, 1)
}

func (s *stateSuite) TestUnprivilegedUsersNoticesAreBoundedInBytes(c *check.C) {
	testutil.SkipIfShort(c)
	s.restart(c)
	const count, quiet, flooder = 2200, 70001, 70002
	raise := func(uid uint32, size int) {
		for i := range count {
			o := custom(uid, fmt.Sprintf("a.b/%04d", i))
			o.Data = map[string]string{"k": strings.Repeat("x", size)}
			s.Raise(o)
		}
	}
	raise(ownUID, 4080)
	raise(quiet, 0)
	raise(flooder, 0)
	// Making existing notices larger must count toward the limit, just as new notices do.
	raise(flooder, 4080)
	for range 2 {
		c.Check(s.present(NoticeFilter{UserID: &ownUID}), check.HasLen, count)
		c.Check(s.present(NoticeFilter{UserID: new(uint32(quiet))}), check.HasLen, count)
		kept := s.present(NoticeFilter{UserID: new(uint32(flooder))})
		c.Assert(kept, check.HasLen, (maxUnprivilegedBytes-count*16)/4096)
		c.Check(kept[len(kept)-1].Key, check.Equals, "a.b/2199")
		c.Check(kept[0].Data, check.HasLen, 4088)
		// Write first, because on a busy machine this much data takes longer than the store's Close waits.
		c.Assert(s.store.Write(), check.IsNil)
		s.restart(c)
	}
}

func (s *stateSuite) TestListingKeepsItsOrderWhileNoticesRepeat(c *check.C) {
	s.Raise(custom(1, "a.b/first"))
	s.Raise(custom(1, "a.b/second"))
	listing := s.Notices(NoticeFilter{})
	s.Raise(custom(1, "a.b/first"))
	sent := slices.Collect(s.Listed(listing))
	c.Assert(sent, check.HasLen, 2)
	c.Check(sent[0].LastRepeated.Compare(sent[1].LastRepeated), check.Equals, -1)
	c.Check(s.present(NoticeFilter{After: sent[1].LastRepeated}), check.HasLen, 1)
}

func (s *stateSuite) TestNoticeTakesNoMoreRoomThanItsText(c *check.C) {
	s.restart(c)
	markup := custom(1, "example.com/markup")
	markup.Data = map[string]string{"a": strings.Repeat("<", 4000)}
	_, err := s.Post(markup)
	c.Assert(err, check.IsNil)
	info, err := os.Stat(s.path)
	c.Assert(err, check.IsNil)
	c.Check(info.Size(), testutil.Below, 5000)
}

// A saved notice from next year stands for a wall clock that has been set back.
func (s *stateSuite) TestNoticeTimesRiseAfterTheClockStepsBack(c *check.C) {
	last := time.Now().AddDate(1, 0, 0)
	future := client.Notice{
		ID: "7", Type: client.NoticeCustom, Key: "example.com/future", LastOccurred: last, LastRepeated: last,
	}
	s.restart(c, noticeRecord(Pack(future)))
	for range 3 {
		s.Raise(custom(1, "example.com/now"))
		found := s.present(NoticeFilter{After: last})
		c.Assert(found, check.HasLen, 1)
		c.Check(found[0].ID, check.Equals, "8")
		last = found[0].LastRepeated
	}
}

func (s *stateSuite) TestExpiredRecordsAreNotLoaded(c *check.C) {
	old := time.Now().Add(-retention - time.Hour)
	notice := client.Notice{
		ID: "1", Type: client.NoticeCustom, LastOccurred: old, LastRepeated: old,
		ExpireAfter: client.Duration(retention),
	}
	change := savedChange{Change: client.Change{Ready: true, ReadyTime: old}}
	s.restart(c, noticeRecord(Pack(notice)), store.Record{Table: changeTable, Key: "1", Value: change})
	c.Check(s.present(NoticeFilter{}), check.HasLen, 0)
	c.Check(s.finished(nil).ID(), check.Equals, "2")
	c.Check(s.Change("1"), check.IsNil)
}

// A posted notice waits for the disk while other notices are published. It must not end up with a time that a
// polling client has already passed.
func (s *stateSuite) TestPollerMissesNothing(c *check.C) {
	s.restart(c)
	const count = 100
	var writers sync.WaitGroup
	defer writers.Wait()
	for i := range count {
		writers.Go(func() {
			_, err := s.Post(custom(1, fmt.Sprint("example.com/", i)))
			c.Check(err, check.IsNil)
			s.finished(nil)
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	filter := NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}}
	seen := 0
	for seen < count {
		s.AwaitNotice(ctx, filter)
		found := s.present(filter)
		c.Assert(found, check.Not(check.HasLen), 0)
		seen += len(found)
		filter.After = found[len(found)-1].LastRepeated
	}
	c.Check(seen, check.Equals, count)
}

// Every API reply holds the time of the latest warning, and replies about health must never wait.
func (s *stateSuite) TestLatestWarningTakesNoLock(c *check.C) {
	s.Warn("trouble")
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := make(chan time.Time, 1)
	go func() { latest <- s.LatestWarning() }()
	select {
	case at := <-latest:
		c.Check(at.IsZero(), check.Equals, false, check.Commentf("the warning has a time"))
	case <-time.After(time.Minute):
		c.Error("LatestWarning waits for the lock")
	}
}
