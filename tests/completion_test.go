package tests

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/creack/pty"
	. "gopkg.in/check.v1"
)

// completionSuite presses Tab in real shells.
type completionSuite struct{ fixture }

var _ = suite(&completionSuite{})

// completions maps a partly typed command line to the word that Tab should complete it with.
var completions = map[string]string{
	"pebble repl":             "replan",
	"pebble restart zeb":      "zebra",
	"pebble logs -f zeb":      "zebra",
	"pebble signal HUP zeb":   "zebra",
	"pebble exec --context z": "zebra",
	"pebble check qua":        "quagga-up",
	"pebble remove-layer ok":  "okapi",
	"pebble replan --dry":     "--dry-run",
	"pebble health --level a": "alive",
}

// withNames runs a daemon with a service, a check and a layer whose names a completion script can only
// learn by asking. It saves the shell's completion script as $WORK/completions/_pebble.
func (s *completionSuite) withNames(c *C, shell string) *daemon {
	needPrograms(c, shell)
	d := s.run(c, "")
	d.add("okapi", `
		services: {zebra: {override: replace, command: sleep 600}}
		checks: {quagga-up: {override: replace, startup: disabled, exec: {command: "true"}}}`)
	d.env = append(d.env, "TERM=dumb", "PATH="+filepath.Dir(pebbleBinary)+":"+os.Getenv("PATH"))
	d.write("completions/_pebble", d.cli("completion", shell))
	return d
}

// pressTab types each line of completions, and a Tab, at an interactive shell. It then puts "echo"
// before the line, so that the shell writes the completed line to a file.
func pressTab(d *daemon, setup string, shell ...string) {
	cmd := exec.Command(shell[0], shell[1:]...)
	cmd.Env, cmd.Dir = d.env, d.work
	terminal := must(pty.Start(cmd))(d.c)
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		terminal.Close()
	}()
	go func() { _, _ = io.Copy(io.Discard, terminal) }()
	enter := func(keys string) string {
		d.write("line", "")
		must(terminal.WriteString(keys + "\n"))(d.c)
		d.until("the shell runs "+keys, func() bool { return strings.HasSuffix(d.read("line"), "\n") })
		return d.read("line")
	}
	enter(setup + "; echo > line")
	for line, word := range completions {
		// Completion gives up on a daemon that is slow to answer, so Tab may need pressing again.
		d.until(line+" becomes "+word, func() bool {
			const toStartOfLine = "\x01"
			return strings.HasSuffix(enter(line+"\t"+toStartOfLine+"echo > line "), " "+word+"\n")
		})
	}
}

func (s *completionSuite) TestBash(c *C) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		library := filepath.Join(dir, "../share/bash-completion/bash_completion")
		if _, err := os.Stat(library); err == nil {
			pressTab(s.withNames(c, "bash"), ". "+library+"; . completions/_pebble", "bash", "--norc", "-i")
			return
		}
	}
	c.Skip("bash-completion is not installed")
}

func (s *completionSuite) TestZsh(c *C) {
	const setup = "bindkey -e; fpath=($PWD/completions $fpath); autoload compinit; compinit -u -D"
	pressTab(s.withNames(c, "zsh"), setup, "zsh", "-f", "-i")
}

func (s *completionSuite) TestFish(c *C) {
	d := s.withNames(c, "fish")
	for line, word := range completions {
		d.until(line+" becomes "+word, func() bool {
			cmd := exec.Command("fish", "--no-config", "-c", "source completions/_pebble; complete -C $argv[1]", line)
			cmd.Env, cmd.Dir = d.env, d.work
			offered, _, _ := strings.Cut(strings.TrimSpace(string(must(cmd.Output())(c))), "\t")
			return offered == word
		})
	}
}
