package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
	"github.com/pebble/pebble/internals/testutil"
)

// storedSuite tests that the daemon reads the state that earlier releases stored. Each directory in
// testdata/stored holds a $PEBBLE that a release wrote, and that release's replies about it in
// replies.json. These directories are never edited. To add one:
//
//	STORE_AS=v1.2.3 go test ./tests -run Test/stored
//
// That command also adds a directory for storedRevisionsSuite.
type storedSuite struct{ fixture }

var _ = suite(&storedSuite{})

const storedDirectories = "testdata/stored"

// storedRoutes are the routes whose replies are saved and compared.
var storedRoutes = []string{
	"identities", "notices?users=all", "changes?select=all", "history", "layers", "plan?format=yaml",
}

// storedReplies is what a daemon answered, by route, and when.
type storedReplies struct {
	Time    time.Time      `json:"time"`
	Results map[string]any `json:"results"`
}

func (s *storedSuite) results(d *daemon) map[string]any {
	results := make(map[string]any)
	for _, route := range storedRoutes {
		_, body := readReply(d.c, s.sendRaw(d, "GET /v1/"+route+" HTTP/1.0\r\n\r\n"))
		var reply client.Envelope[any]
		d.c.Assert(json.Unmarshal([]byte(body), &reply), IsNil)
		results[route] = reply.Result
	}
	return results
}

// SetUpSuite writes a new directory in testdata/stored, if $STORE_AS names one.
func (s *storedSuite) SetUpSuite(c *C) {
	release := os.Getenv("STORE_AS")
	if release == "" {
		return
	}
	defer s.TearDownTest(c)
	d := s.run(c, `
		services:
		  web: {override: replace, command: sleep 3600, startup: enabled}
		  broken: {override: replace, command: sh -c 'echo no config; exit 3', startup: enabled, on-failure: ignore}
		checks:
		  up: {override: replace, startup: disabled, period: 1h, exec: {command: "true"}}`, "--persist-layers")
	d.add("charm", "services: {web: {override: merge, environment: {MODE: fast}}}")
	d.add("extra", "services: {spare: {override: replace, command: sleep 1}}")
	d.add("keys", `
		services:
		  nightly:
		    override: replace
		    type: oneshot
		    startup: enabled
		    command: "true"
		    cron: "0 3 * * *"
		    job-timeout: 1h
		    umask: "027"
		  spare:
		    override: merge
		    ports: {http: 8080}
		    listen: [http]
		    limits: {nofile: 4096}
		    update: {order: start-first, on-failure: rollback}`)
	d.try(d.Replan(d.ctx))
	c.Assert(d.Signal(d.ctx, "SIGCONT", "web"), IsNil)
	must(d.StartChecks(d.ctx, "up"))(c)
	must(d.StopChecks(d.ctx, "up"))(c)
	d.cli("exec", "true")
	for range 2 {
		must(d.Notify(d.ctx, "example.com/backup", map[string]string{"path": "/srv/<é>"}, time.Hour))(c)
	}
	c.Assert(d.addReader("operator", 4242), IsNil)
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, map[string]*client.Identity{
		"scraper": {Access: client.AccessMetrics, Basic: &client.BasicIdentity{Password: sesameHash}},
	}), IsNil)
	d.do(d.Stop(d.ctx, "web"))
	replies := storedReplies{time.Now(), s.results(d)}
	c.Assert(d.stop(), Equals, 0)

	dir := filepath.Join(storedDirectories, release)
	c.Assert(os.CopyFS(filepath.Join(dir, "pebble"), os.DirFS(d.dir)), IsNil)
	text := must(json.MarshalIndent(replies, "", "\t"))(c)
	c.Assert(os.WriteFile(filepath.Join(dir, "replies.json"), text, 0o644), IsNil)
}

func (s *storedSuite) TestEveryReleasesDirectoryOpensWhole(c *C) {
	releases := must(os.ReadDir(storedDirectories))(c)
	c.Assert(releases, Not(HasLen), 0)
	for _, release := range releases {
		dir := filepath.Join(storedDirectories, release.Name())
		d := s.newDaemon(c, "")
		c.Assert(os.RemoveAll(d.dir), IsNil)
		c.Assert(os.CopyFS(d.dir, os.DirFS(filepath.Join(dir, "pebble"))), IsNil)

		// Notices and changes expire, so the directory is made to look a day old.
		text := must(os.ReadFile(filepath.Join(dir, "replies.json")))(c)
		var want storedReplies
		c.Assert(json.Unmarshal(text, &want), IsNil)
		days := int(time.Since(want.Time).Hours()/24) - 1
		c.Assert(json.Unmarshal(postdate(text, days), &want), IsNil)
		d.write(journalFile, withNewChecksums(postdate([]byte(d.read(journalFile)), days)))

		got := s.results(d.start("--hold", "--persist-layers"))
		for route, result := range want.Results {
			c.Check(result, Not(HasLen), 0)
			checkIncludes(c, release.Name()+": "+route, got[route], result)
		}
		c.Check(d.log(), Not(Contains), "Warning")
		scraper := must(client.New(client.Config{Socket: d.socket, Username: "scraper", Password: "sesame"}))(c)
		_, err := scraper.Services(d.ctx)
		// The refusal shows that the password matched: the caller got the scraper's lesser rights, and not its
		// uid's.
		c.Check(err, ErrorMatches, "access denied")
		scraper.Close()
	}
}

var datePattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT`)

// postdate moves every time by whole days, which keeps the text's length.
func postdate(text []byte, days int) []byte {
	const layout = time.DateOnly + "T"
	return datePattern.ReplaceAllFunc(text, func(date []byte) []byte {
		day, _ := time.Parse(layout, string(date))
		return day.AddDate(0, 0, days).AppendFormat(nil, layout)
	})
}

// withNewChecksums recomputes the checksum of each line of an edited state file. It follows version 1 of
// the format, and on purpose shares no code with the daemon.
func withNewChecksums(journal []byte) string {
	var text strings.Builder
	for line := range bytes.Lines(journal) {
		if _, records, ok := bytes.Cut(line, []byte(`","records":`)); ok {
			checksum := crc32.ChecksumIEEE(bytes.TrimSuffix(records, []byte("}\n")))
			line = fmt.Appendf(nil, `{"crc":"%08x","records":%s`, checksum, records)
		}
		text.Write(line)
	}
	return text.String()
}

// checkIncludes checks that the decoded JSON in got has all that is in want. It allows extra fields, which
// a later release may add.
func checkIncludes(c *C, where string, got, want any) {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key, value := range want {
			checkIncludes(c, where+"."+key, fields[key], value)
		}
	case []any:
		items, _ := got.([]any)
		c.Assert(items, HasLen, len(want), Commentf("%s", where))
		for i, value := range want {
			checkIncludes(c, fmt.Sprintf("%s[%d]", where, i), items[i], value)
		}
	default:
		c.Check(got, Equals, want, Commentf("%s", where))
	}
}

// State that is dated next year is what the daemon would find after the wall clock has been set back.
func (s *storedSuite) TestClockStepsBack(c *C) {
	d := s.run(c, napper)
	d.notify("example.com/before")
	d.stop()
	d.write(journalFile, withNewChecksums(postdate([]byte(d.read(journalFile)), 365)))

	before := client.NoticeFilter{Keys: []string{"example.com/before"}}
	cursor := must(d.start().settle().Notices(d.ctx, before))(c)[0].LastRepeated
	c.Assert(time.Until(cursor), testutil.Above, 300*24*time.Hour)
	d.checkSupervises("nap")
	d.notify("example.com/after")
	newer := client.NoticeFilter{Types: []client.NoticeType{client.NoticeCustom}, After: cursor}
	c.Check(must(d.Notices(d.ctx, newer))(c), HasLen, 1)
}

func (s *storedSuite) TestAFailedImportIsTriedAgain(c *C) {
	// This is a state file as upstream writes it.
	const whole = `{"data":{"identities":{
		"held":{"access":"untrusted","local":{"user-id":77}},
		"ours":{"access":"admin","local":{"user-id":78}}}},
		"last-notice-id":1,
		"notices":[{"id":"1","user-id":null,"type":"custom","key":"example.com/old",
			"occurrences":1,"last-repeated":"2020-01-01T00:00:00Z"}]}`
	d := s.newDaemon(c, "")
	d.write("pebble/.pebble.state", whole[:40])
	d.start().untilWarned("cannot import")
	ours := map[string]*client.Identity{
		"ours": {Access: client.AccessRead, Local: &client.LocalIdentity{UserID: new(uint32(79))}},
	}
	c.Assert(d.EditIdentities(d.ctx, client.IdentityActionAdd, ours), IsNil)
	d.stop()

	d.write("pebble/.pebble.state", whole)
	identities := must(d.start().Identities(d.ctx))(c)
	c.Assert(identities, HasLen, 2)
	c.Check(identities["ours"], DeepEquals, ours["ours"])
	c.Check(d.customKeys(), DeepEquals, []string{"example.com/old"})
	// The earlier warning must survive, although the imported notice had the same id, 1.
	d.untilWarned("cannot import")
	d.cli("remove-identities", "--from", d.write("gone.yaml", "identities: {held: null}"))
	d.stop()
	c.Check(must(d.start().Identities(d.ctx))(c), DeepEquals, ours)
}
