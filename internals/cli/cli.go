// Package cli is the pebble command: its flags, tables and help, over package
// client.
//
// Each command is a static [command] value, listed in commands.go. Only the
// one that is invoked has its flags built, because probes and hooks run this
// program all day and pay for its start each time.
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

// app is what a command runs with.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// out buffers stdout. A failed write sticks, and fails the command.
	out *bufio.Writer
	// client is nil for a command that needs no daemon.
	client *client.Client
	// ownsDaemon means that the daemon is in this process, and ends with the command.
	ownsDaemon bool
	groups     []group
	// format and absTime are the values of --format and --abs-time.
	format  format
	absTime bool
}

// Main runs a command line, without the program's name, and returns the exit
// code.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, out: bufio.NewWriter(stdout), groups: groups(), format: formatText}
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
	if a.client, err = a.connect(daemonWait); err != nil {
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

// exitCode is an outcome that needs no message: the command has said all
// there is to say.
type exitCode int

func (c exitCode) Error() string { return "exit code " + strconv.Itoa(int(c)) }

// exitWith returns the error that makes the program exit with code.
func exitWith(code int) error {
	if code == 0 {
		return nil
	}
	return exitCode(code)
}

// report prints err, and returns the exit code for it. Messages are never
// wrapped, as scripts match phrases in them.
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
	if refused, ok := errors.AsType[*client.Error](err); ok && refused.Kind == client.ErrorKindLoginRequired && os.Getuid() != 0 {
		message += " (try with sudo)"
	}
	if isUnreachable(err) {
		message += httpsHint()
	}
	a.remark("error: " + message)
	return 1
}

// printf and println write results. Main reports their errors, once.
func (a *app) printf(format string, args ...any) { _, _ = fmt.Fprintf(a.out, format, args...) }

func (a *app) println(line string) { a.printf("%s\n", line) }

// remark writes a line for a person, after the results so far and apart from
// them.
func (a *app) remark(line string) {
	_ = a.out.Flush()
	_, _ = fmt.Fprintln(a.stderr, line)
}

// warn remarks on an error, if there is one, that does not fail the command.
func (a *app) warn(err error) {
	if err != nil {
		a.remark("warning: " + escape(err.Error()))
	}
}

// daemonWait is how long a query waits for a daemon to appear, so that
// "pebble run & pebble services" works.
const daemonWait = 5 * time.Second

// connect returns a client for the daemon that the environment names.
func (a *app) connect(patience time.Duration) (*client.Client, error) {
	config := client.Config{BaseURL: os.Getenv("PEBBLE_BASEURL"), RetryFor: patience, OneShot: true}
	if debugging() {
		config.Trace = func(line string) {
			_, _ = fmt.Fprintf(a.stderr, "%s [pebble] DEBUG %s\n", time.Now().UTC().Format(logTimeLayout), escape(line))
		}
	}
	if config.BaseURL == "" {
		return client.New(config)
	}
	config.Fingerprint = os.Getenv("PEBBLE_FINGERPRINT")
	if certFile := os.Getenv("PEBBLE_CLIENT_CERT"); certFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, cmp.Or(os.Getenv("PEBBLE_CLIENT_KEY"), certFile))
		if err != nil {
			return nil, fmt.Errorf("cannot load client certificate %q: %w", certFile, err)
		}
		config.Certificate = &certificate
	}
	return client.New(config)
}

func debugging() bool { return os.Getenv("PEBBLE_DEBUG") == "1" }

// httpsHint names what a daemon's HTTPS needs, and the environment lacks.
func httpsHint() string {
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
