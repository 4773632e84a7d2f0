package cli

// These tests check what the listings look like on a terminal. Each testdata/*.json file holds a real
// daemon's replies in one state, and the .txt file beside it holds the "golden" screens that those replies
// must produce. "go test ./tests -run Test/screensSuite -record" records the replies, and -update here
// rewrites the screens.

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "gopkg.in/check.v1"

	"github.com/pebble/pebble/client"
)

var updateScreens = flag.Bool("update", false, "rewrite the golden screens")

// replay makes the mock daemon give the replies in a recording, and sets the clock to the recording's time.
// It returns the service that the recording is about.
func (s *cliSuite) replay(c *C, path string) (service string) {
	var replies map[string]json.RawMessage
	var recording struct {
		Service string
		Time    time.Time
		Logs    []json.RawMessage
		History []client.HistoryEntry
		Procs   []client.ProcessInfo `json:"processes"`
	}
	c.Assert(json.Unmarshal([]byte(read(c, path)), &replies), IsNil)
	c.Assert(json.Unmarshal([]byte(read(c, path)), &recording), IsNil)
	clock = func() time.Time { return recording.Time.UTC() }
	for _, name := range []string{"status", "services", "checks", "ports"} {
		s.result("/v1/"+name, string(replies[name]))
	}
	s.reply("/v1/logs", 200, strings.Trim(fmt.Sprintf("%s", recording.Logs), "[]"))
	serveByService(s, "/v1/history", recording.History, func(e client.HistoryEntry) string { return e.Service })
	serveByService(s, "/v1/processes", recording.Procs, func(p client.ProcessInfo) string { return p.Service })
	return recording.Service
}

// serveByService makes the mock daemon serve items at path, filtered by the "services" parameter if there
// is one.
func serveByService[T any](s *cliSuite, path string, items []T, service func(T) string) {
	s.mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		name := r.URL.Query().Get("services")
		kept := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return name != "" && service(item) != name })
		_ = json.NewEncoder(w).Encode(client.Envelope[[]T]{Type: client.ReplySync, Result: kept})
	})
}

func (s *cliSuite) TestGoldenScreens(c *C) {
	defer func() { clock = time.Now }()
	s.t.Setenv("NO_COLOR", "1")
	recordings, _ := filepath.Glob("testdata/*.json")
	c.Assert(recordings, HasLen, 7)
	for _, recording := range recordings {
		s.mux = http.NewServeMux()
		service := s.replay(c, recording)
		screens := ""
		for _, width := range []int{80, 120} {
			s.t.Setenv("COLUMNS", fmt.Sprint(width))
			screens += fmt.Sprintf("%s %d\n", strings.Repeat("=", width-4), width)
			for _, args := range []string{"services", "checks", "status", "status " + service, "history", "ps"} {
				screen := onTerminal(c, strings.Fields(args)...)
				for line := range strings.SplitSeq(screen, "\n") {
					c.Check(displayWidth(line) <= width, Equals, true, Commentf("wider than %d: %s", width, line))
				}
				screens += "$ pebble " + args + "\n" + screen + "\n"
			}
		}
		golden := strings.TrimSuffix(recording, ".json") + ".txt"
		if *updateScreens {
			c.Assert(os.WriteFile(golden, []byte(screens), 0o644), IsNil)
		}
		c.Check(screens, Equals, read(c, golden))
	}
}

func (s *cliSuite) TestOtherListingsFitAndLoseNothing(c *C) {
	long := strings.Repeat("長い名前-long-", 12)
	at := `"2025-01-02T03:04:05Z"`
	change := `{"id":"1","status":"Error","spawn-time":` + at + `,"ready-time":` + at + `,"summary":"` + long + `"`
	s.result("/v1/changes", `[`+change+`}]`)
	s.result("/v1/changes/1", change+`,"tasks":[`+change+`,"log":["`+long+`"]}]}`)
	s.result("/v1/notices",
		`[{"id":"1","type":"custom","key":"`+long+`","first-occurred":`+at+`,"last-repeated":`+at+`}]`)
	s.result("/v1/layers", `[{"order":1,"label":"`+long+`","source":"api"}]`)
	s.result("/v1/ports", `[{"service":"`+long+`","name":"`+long+`","protocol":"tcp","port":1,"state":"closed"}]`)
	s.result("/v1/preview",
		`{"services":[{"name":"web","action":"restart","changed":["`+long+`"],"reason":"`+long+`"}]}`)
	s.result("/v1/identities", `{"`+long+`":{"access":"read","local":{"user-id":1}}}`)
	for _, args := range []string{
		"changes", "tasks 1", "notices --abs-time", "warnings", "layers", "ports", "replan --dry-run", "identities",
	} {
		s.t.Setenv("NO_COLOR", "1")
		screen := onTerminal(c, strings.Fields(args)...)
		unwrapped := strings.Join(strings.Fields(screen), "")
		c.Check(strings.Contains(unwrapped, long), Equals, true, Commentf("%s cuts its text:\n%s", args, screen))
		for line := range strings.SplitSeq(screen, "\n") {
			c.Check(displayWidth(line) <= 80, Equals, true, Commentf("%s is too wide: %s", args, line))
		}
	}
}

func (s *cliSuite) TestRemarksOnNamesThatMatchNothing(c *C) {
	defer func() { clock = time.Now }()
	s.replay(c, "testdata/dependency-down.json")
	for _, command := range []string{"history", "ps", "ports", "logs"} {
		c.Check(pebble(command, "apq").stderr, Matches, `(?s)No service is named "apq"; the nearest is "app"\.\n.*`)
		c.Check(pebble(command, "app").stderr, Not(Matches), `(?s).*is named.*`)
	}
	c.Check(pebble("status", "bd"), Equals, fails(`cannot find service "bd"; the nearest is "db"`))
}

func (*cliSuite) TestTheManualShowsGoldenScreens(c *C) {
	var golden string
	paths, _ := filepath.Glob("testdata/*.txt")
	for _, path := range paths {
		golden += read(c, path)
	}
	pages := []string{"README.md", "docs/reference/status.md", "docs/reference/checks.md", "docs/reference/cli.md"}
	for _, page := range pages {
		blocks := strings.Split(read(c, "../../"+page), "```console\n")[1:]
		c.Check(blocks, Not(HasLen), 0, Commentf("%s", page))
		for _, block := range blocks {
			block, _, _ = strings.Cut(block, "```")
			for screen := range strings.SplitSeq(block, "$ pebble ") {
				c.Check(strings.Contains(golden, screen), Equals, true,
					Commentf("%s shows what no golden screen has:\n%s", page, screen))
			}
		}
	}
}
