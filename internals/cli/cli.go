// Package cli is the pebble command: its flags, tables and help. It talks to the daemon through package
// client.
//
// Each command is a static [command] value, listed in commands.go. Only the command that is invoked has its
// flags built, because health probes and the hook scripts of the Juju orchestrator run this program very
// often, and pay for its startup each time.
//
// Text that comes from a daemon or a user is passed through [escape] or [escapeLines] before it is printed,
// so that it cannot move the cursor or forge a line. "Upstream" is Canonical's Pebble, whose daemon this
// CLI also works with.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/pebble/pebble/client"
)

// app is the state of one run of the program, which every command works with.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// out buffers stdout. It remembers a failed write, which Main then reports as the command's error.
	out *bufio.Writer
	// client is nil for a command that needs no daemon.
	client *client.Client
	// ownsDaemon is true under "enter exec", where the daemon runs in this process and ends with the
	// command.
	ownsDaemon bool
	groups     []group
	// format and absTime are the values of --format and --abs-time.
	format  format
	absTime bool
	// matchedPatterns holds the arguments that were patterns and matched a service, so that reportUnknown does not
	// take them for misspelt names.
	matchedPatterns []string
}

// Main runs a command line, without the program's name, and returns the exit
// code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{
		stdin: stdin, stdout: stdout, stderr: stderr,
		out: bufio.NewWriter(stdout), groups: groups(), format: formatText,
	}
	err := a.run(context.Background(), args)
	return a.report(cmp.Or(err, a.out.Flush()))
}

func (a *app) run(ctx context.Context, args []string) error {
	if len(args) > 0 && isCompletionRequest(args[0]) {
		return a.complete(ctx, args)
	}
	call, err := a.parse(args)
	if err != nil {
		return err
	}
	if call.local {
		return call.action(ctx, call.args)
	}
	a.client, err = a.connect(daemonWait)
	if err != nil {
		return err
	}
	defer a.client.Close()
	if err := call.action(ctx, call.args); err != nil {
		if refused, ok := errors.AsType[*client.Error](err); ok && refused.Kind == "" {
			a.explainRefusal(ctx, call)
		}
		return err
	}
	if call.command != &warningsCommand {
		a.remindOfWarnings()
	}
	return nil
}

// exitCode is an error that only sets the program's exit code. It is not printed, because the command has
// already said what went wrong.
type exitCode int

func (c exitCode) Error() string { return "exit code " + strconv.Itoa(int(c)) }

// exitWith returns the error that makes the program exit with code, which is nil for 0.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return exitCode(code)
}

// report prints err, and returns the exit code for it. A message is never wrapped to the terminal's width,
// because scripts match phrases in it.
func (a *app) report(err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	message := escapeLines(strings.TrimRight(err.Error(), "\n"))
	if errors.Is(err, context.Canceled) {
		message = "interrupted"
	}
	refused, ok := errors.AsType[*client.Error](err)
	// Only over the unix socket does the daemon know its caller by user id.
	rootMayHelp := os.Getuid() != 0 && os.Getenv("PEBBLE_BASEURL") == ""
	if ok && refused.Kind == client.ErrorKindLoginRequired && rootMayHelp {
		message += " (try with sudo)"
	}
	if isUnreachable(err) {
		message += connectionHint()
	}
	a.printStderr("error: " + message)
	return 1
}

// printf and println write a command's results to stdout. They ignore errors, which Main reports once at
// the end.
//
// printf has so many callers that inlining it would grow the binary by kilobytes.
//
//go:noinline
func (a *app) printf(format string, args ...any) { _, _ = fmt.Fprintf(a.out, format, args...) }

func (a *app) println(line string) { a.printf("%s\n", line) }

// printStderr writes a line for a person to stderr, so that it does not mix with results that a script
// reads. It flushes the results first, to keep the two in order on a terminal.
func (a *app) printStderr(line string) {
	_ = a.out.Flush()
	_, _ = fmt.Fprintln(a.stderr, line)
}

// warn prints an error that does not fail the command. It does nothing if err is nil.
func (a *app) warn(err error) {
	if err != nil {
		a.printStderr("warning: " + escape(err.Error()))
	}
}

// daemonWait is how long a query waits for a daemon to appear, so that
// "pebble run & pebble services" works.
const daemonWait = 5 * time.Second

// connect returns a client for the daemon that the environment names. The client waits up to retryFor for
// that daemon to appear.
func (a *app) connect(retryFor time.Duration) (*client.Client, error) {
	config := client.Config{BaseURL: os.Getenv("PEBBLE_BASEURL"), RetryFor: retryFor, OneShot: true}
	if debugging() {
		config.Trace = func(line string) {
			now := time.Now().UTC().Format(logTimeLayout)
			_, _ = fmt.Fprintf(a.stderr, "%s [pebble] DEBUG %s\n", now, escape(line))
		}
	}
	if namesNoDaemon() {
		config.FallbackSocket = privateSocket
	}
	if config.BaseURL == "" {
		return client.New(config)
	}
	config.Fingerprint = os.Getenv("PEBBLE_FINGERPRINT")
	certFile := os.Getenv("PEBBLE_CLIENT_CERT")
	if certFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, cmp.Or(os.Getenv("PEBBLE_CLIENT_KEY"), certFile))
		if err != nil {
			return nil, fmt.Errorf("cannot load client certificate %q: %w", certFile, err)
		}
		config.Certificate = &certificate
	}
	return client.New(config)
}

func debugging() bool { return os.Getenv("PEBBLE_DEBUG") == "1" }

// connectionHint returns a note for a connection error, if a variable that may be needed is not set. Otherwise it
// returns "".
func connectionHint() string {
	if namesNoDaemon() {
		return ` (for a daemon of "pebble run FILE", use the directory that it was started in, and its user)`
	}
	if !strings.HasPrefix(os.Getenv("PEBBLE_BASEURL"), "https:") {
		return ""
	}
	for _, name := range []string{"PEBBLE_FINGERPRINT", "PEBBLE_CLIENT_CERT"} {
		if os.Getenv(name) == "" {
			return " (" + name + " is not set)"
		}
	}
	return ""
}
