package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "gopkg.in/check.v1"
)

// guidesSuite follows the guides of the manual as a reader would. A block that comes after "Save this as `NAME`" is
// saved, a block of "sh" is run, and a block of "text" must match the output of the commands before it.
type guidesSuite struct{ fixture }

var _ = suite(&guidesSuite{})

func (s *guidesSuite) TestGettingStarted(c *C)  { s.follow(c, "getting-started", "python3", "curl") }
func (s *guidesSuite) TestUndoABadFile(c *C)    { s.follow(c, "undo-a-bad-file", "nginx", "curl") }
func (s *guidesSuite) TestWorkers(c *C)         { s.follow(c, "workers", "python3") }
func (s *guidesSuite) TestWhyDidItRestart(c *C) { s.follow(c, "why-did-it-restart") }
func (s *guidesSuite) TestJobs(c *C)            { s.follow(c, "jobs") }

func (s *guidesSuite) TestLosslessChanges(c *C) {
	d := s.follow(c, "lossless-changes", "node", "curl")
	c.Check(d.read("answers.txt"), Matches, `((hello|bonjour)\n){100}`)
}

func (s *guidesSuite) TestCharms(c *C) {
	if os.Getenv("OPS_DIR") == "" {
		c.Skip("OPS_DIR does not name a checkout of canonical/operator")
	}
	d := s.follow(c, "charms")
	paths := []string{must(filepath.Abs("../python"))(c), os.Getenv("OPS_DIR"), os.Getenv("OPS_DIR") + "/testing/src"}
	pytest := exec.Command(python(), "-B", "-m", "pytest")
	pytest.Dir = d.work
	pytest.Env = append(slices.Clone(d.env), "PYTHONPATH="+strings.Join(paths, ":"))
	output, err := pytest.CombinedOutput()
	c.Check(err, IsNil, Commentf("%s", output))
}

// follow carries out a guide in $WORK, on free ports of loopback.
func (s *guidesSuite) follow(c *C, guide string, programs ...string) *daemon {
	needPrograms(c, programs...)
	d := s.newDaemon(c, "").withoutDirectory()
	d.env = append(d.env, "PATH="+filepath.Dir(pebbleBinary)+":"+os.Getenv("PATH"), "TZ=UTC")
	text := string(must(os.ReadFile("../docs/guides/" + guide + ".md"))(c))
	text = strings.ReplaceAll(text, "{http: 8080}\n    proxy", "{http: 127.0.0.1:8080}\n    proxy")
	ports := []string{fmt.Sprint(freePort(c)), fmt.Sprint(freePort(c))}
	text = strings.NewReplacer("/tmp/site", d.work, "8080", ports[0], "8081", ports[1]).Replace(text)

	proseAndBlock := regexp.MustCompile("(?ms)(.*?)^```(\\w*)\n(.*?)^```")
	saveAs := regexp.MustCompile("Save\\s+this\\s+as\\s+`([^`]+)`")
	var script, output string
	for _, match := range proseAndBlock.FindAllStringSubmatch(text, -1) {
		switch file, language, body := saveAs.FindStringSubmatch(match[1]), match[2], match[3]; {
		case file != nil:
			d.write(file[1], body)
		case body == "pebble run app.yaml\n":
			d.launch("app.yaml")
		case language == "sh":
			script, output = body, d.shellOutput(body)
		case language == "text":
			d.untilOutputMatches(script, output, body)
		}
	}
	return d
}

// shellOutput runs a script, and returns all its output. Some of the guides' commands are meant to fail.
func (d *daemon) shellOutput(script string) string {
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir, cmd.Env = d.work, d.env
	output, _ := cmd.CombinedOutput()
	return string(output)
}

// untilOutputMatches requires a script's output to have the lines of want, in order. In those, a number stands for any
// number, and "..." for any text. A script that only looks is run again until it shows what the reader is to wait for.
func (d *daemon) untilOutputMatches(script, output, want string) {
	pattern := regexp.QuoteMeta(strings.TrimSpace(want))
	pattern = regexp.MustCompile(`\d+`).ReplaceAllString(pattern, `\d+`)
	pattern = regexp.MustCompile(`\s*\n\s*`).ReplaceAllString(pattern, `.*`)
	pattern = regexp.MustCompile(` +`).ReplaceAllString(pattern, `\s+`)
	pattern = "(?s).*" + strings.ReplaceAll(pattern, `\.\.\.`, `.*`) + ".*"
	if !strings.Contains(script, "replan") {
		d.until("this has the guide's output: "+script, func() bool {
			output = d.shellOutput(script)
			return regexp.MustCompile(pattern).MatchString(output)
		})
	}
	d.c.Check(output, Matches, pattern)
}
