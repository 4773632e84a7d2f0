package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"gopkg.in/check.v1"

	"github.com/pebble/pebble/internals/testutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func Test(t *testing.T) { check.TestingT(t) }

type storeSuite struct{ path string }

var _ = check.Suite(&storeSuite{})

func (s *storeSuite) SetUpTest(c *check.C) { s.path = filepath.Join(c.MkDir(), "state") }

const (
	words     Table = "words"
	waitLimit       = 30 * time.Second
)

type table = map[string]string

func word(key, value string) Record { return Record{words, key, value} }

func eventually(c *check.C, what string, done func() bool) {
	for deadline := time.Now().Add(waitLimit); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("timed out waiting for %s", what)
		}
	}
}

func contentsOf(c *check.C, path string) []byte {
	data, err := os.ReadFile(path)
	c.Assert(err, check.IsNil)
	return data
}

// afterCrash returns what the next daemon would find if this one were killed now.
func (s *storeSuite) afterCrash(c *check.C) table {
	path := filepath.Join(c.MkDir(), "copy")
	c.Assert(os.WriteFile(path, contentsOf(c, s.path), 0o600), check.IsNil)
	store := Open(path)
	c.Check(store.Damage(), check.IsNil)
	c.Check(store.Close(), check.IsNil)
	return Load[string](store, words)
}

// waitForWriter waits until the background writer has no more work.
func waitForWriter(c *check.C, store *Store) {
	eventually(c, "the writer", func() bool {
		store.mu.Lock()
		defer store.mu.Unlock()
		return !store.running
	})
}

func (s *storeSuite) TestRecordsOutliveTheStore(c *check.C) {
	store := Open(s.path)
	c.Check(store.Fresh(), check.Equals, true, check.Commentf("there is no file yet"))
	c.Assert(store.Write(word("a", "1")), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"a": "1"})
	c.Assert(store.Commit(word("b\n", "<2>"), Record{words, "a", nil}), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, table{"b\n": "<2>"})
	store.Put(word("c", "3"), Record{words, "number", 7})
	waitForWriter(c, store)
	store.PutLater(word("d", "4"))
	c.Check(s.afterCrash(c), check.DeepEquals, table{"b\n": "<2>", "c": "3"})
	c.Assert(store.Close(), check.IsNil)
	c.Check(store.Commit(word("e", "5")), check.ErrorMatches, "cannot save state .* shutting down")

	store = Open(s.path)
	c.Check(store.Fresh(), check.Equals, false, check.Commentf("there is a file now"))
	c.Check(Load[string](store, words), check.DeepEquals, table{"b\n": "<2>", "c": "3", "d": "4"})
	c.Check(Load[string](store, words), check.HasLen, 0)
	c.Assert(store.Close(), check.IsNil)
	info, err := os.Stat(s.path)
	c.Assert(err, check.IsNil)
	c.Check(info.Mode(), check.Equals, os.FileMode(0o600))
}

func (s *storeSuite) TestTheFormatIsPinned(c *check.C) {
	store := Open(s.path)
	store.PutLater(word("z", "old"), word("gone", "soon"), word("a", "1"))
	store.PutLater(word("z", "2"), Record{words, "gone", nil})
	c.Assert(store.Commit(Record{words, "a", nil}, word("b", "3")), check.IsNil)
	c.Assert(store.Close(), check.IsNil)
	c.Check(string(contentsOf(c, s.path)), check.Equals, `{"format":"pebble-state","version":1,"length":301         }
{"crc":"48ab2399","records":[{"table":"words","key":"z","value":"2"}]}
{"crc":"e6e29954","records":[{"table":"words","key":"a","value":"1"}]}
{"crc":"0a599340","records":[{"table":"words","key":"a"},{"table":"words","key":"b","value":"3"}]}
`)
}

func (*storeSuite) TestNoPathSavesNothing(c *check.C) {
	store := Open("")
	store.OnHealth(func(err error) { c.Errorf("health: %v", err) })
	store.Put(word("a", "1"))
	c.Check(store.Write(word("b", "2")), check.IsNil)
	c.Check(store.Commit(word("c", "3")), check.IsNil)
	c.Check(store.queue.waiting, check.HasLen, 0)
	c.Check(store.Close(), check.IsNil)
}

func (s *storeSuite) TestRandomUseMatchesAMapAndStaysSmall(c *check.C) {
	const seed = 1
	c.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 2))
	store := Open(s.path)
	model := table{}
	store.Put(Record{"unknown", "k", []int{1}})
	for i := range 2000 {
		rec := Record{Table: words, Key: fmt.Sprint(random.IntN(20))}
		delete(model, rec.Key)
		if random.IntN(4) > 0 {
			model[rec.Key] = fmt.Sprint(i, strings.Repeat("x", 1000))
			rec.Value = model[rec.Key]
		}
		n := random.IntN(100)
		switch {
		case n < 1:
			store.PutLater(rec)
			c.Assert(store.Close(), check.IsNil)
			store = Open(s.path)
			c.Assert(store.Damage(), check.IsNil)
			c.Assert(Load[string](store, words), check.DeepEquals, model)
		case n < 4:
			c.Assert(store.Commit(rec), check.IsNil)
		case n < 30:
			c.Assert(store.Write(rec), check.IsNil)
		case n < 70:
			store.Put(rec)
		default:
			store.PutLater(rec)
		}
	}
	waitForWriter(c, store)
	c.Assert(store.Close(), check.IsNil)
	c.Check(s.afterCrash(c), check.DeepEquals, model)
	c.Check(len(contentsOf(c, s.path)), testutil.Below, 2*compactSlack)
	store = Open(s.path)
	c.Check(Load[[]int](store, "unknown"), check.DeepEquals, map[string][]int{"k": {1}})
	c.Check(store.Close(), check.IsNil)
}

// sample returns a cleanly closed state file that has the keys a, b and c.
func sample() []byte {
	var lines []byte
	for _, key := range []string{"a", "b", "c"} {
		lines, _ = appendRecords(lines, word(key, "v"+key))
	}
	return append(header(int64(len(header(0))+len(lines))), lines...)
}

func (s *storeSuite) TestATornLastLineIsNormal(c *check.C) {
	line, err := appendRecords(nil, word("x", "1"), word("y", "2"))
	c.Assert(err, check.IsNil)
	for n := range len(line) {
		c.Assert(os.WriteFile(s.path, append(sample(), line[:n]...), 0o600), check.IsNil)
		store := Open(s.path)
		c.Assert(store.Damage(), check.IsNil)
		c.Assert(store.Write(word("d", "vd")), check.IsNil)
		c.Assert(s.afterCrash(c), check.DeepEquals, table{"a": "va", "b": "vb", "c": "vc", "d": "vd"})
		c.Assert(store.Close(), check.IsNil)
	}
}

func (*storeSuite) TestEveryTruncationOfAClosedFileIsSeen(c *check.C) {
	data := sample()
	for n := 0; n < len(data); n++ {
		c.Assert(parse(data[:n]).damage, check.Not(check.Equals), "", check.Commentf("%d bytes", n))
	}
}

func (s *storeSuite) TestDamageIsKeptAndSalvaged(c *check.C) {
	spoil := func(old, with string) []byte { return bytes.Replace(sample(), []byte(old), []byte(with), 1) }
	for i, t := range []struct {
		data   []byte
		reason string
		keys   string
	}{
		{spoil("pebble", "pobble"), "its header is not valid", "abc"},
		{spoil("vb", "vB"), "line 3 is not a valid record", "ac"},
		{spoil("]}\n", "]}#"), "line 2 is not a valid record", "abc"},
		{append(sample(), "garbage"...), "line 5 is not a valid record", "abc"},
		{sample()[:len(sample())-9], `it has \d+ bytes, and had at least \d+`, "ab"},
		{[]byte{}, "its header is not valid", ""},
	} {
		aside := s.path + ".damaged"
		if i > 0 {
			aside += fmt.Sprint(".", i+1)
		}
		want := table{}
		for _, key := range t.keys {
			want[string(key)] = "v" + string(key)
		}
		c.Assert(os.WriteFile(s.path, t.data, 0o600), check.IsNil)
		store := Open(s.path)
		c.Check(store.Damage(), check.ErrorMatches,
			fmt.Sprintf("cannot read all of state file .*: %s; .* as %q", t.reason, aside))
		c.Check(Load[string](store, words), check.DeepEquals, want)
		c.Assert(store.Close(), check.IsNil)
		c.Check(contentsOf(c, aside), check.DeepEquals, t.data)
		c.Check(s.afterCrash(c), check.DeepEquals, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample())
	f.Add(sample()[:100])
	f.Add(append(sample(), lineStart+"\x00\x00"...))
	f.Add([]byte(`{"format":"pebble-state","version":2}`))
	extra, _ := appendRecords(nil, word("new", "v"))
	f.Fuzz(func(t *testing.T, data []byte) {
		before := parse(data)
		if before.damage != "" || before.newer != nil {
			return
		}
		// A file that parses without damage must still do so, and lose no record, after a line is appended.
		after := parse(append(data[:before.size:before.size], extra...))
		before.values[id{words, "new"}] = []byte(`"v"`)
		if after.damage != "" || len(after.values) != len(before.values) {
			t.Errorf("after an append: damage %q, and %d records for %d", after.damage, len(after.values),
				len(before.values))
		}
	})
}

// BenchmarkColdStart measures the work that a daemon with no state file does before it starts its first
// service.
func BenchmarkColdStart(b *testing.B) {
	dir := b.TempDir()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		store := Open(filepath.Join(dir, fmt.Sprint(i)))
		if err := store.Write(word("ids", "1000")); err != nil {
			b.Fatal(err)
		}
		if err := store.Close(); err != nil {
			b.Fatal(err)
		}
	}
}
