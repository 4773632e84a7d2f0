package cli

// This file is "pebble exec", which has the daemon run a program, and connects it to this process's streams
// and signals.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/pebble/pebble/client"
)

// forwardedSignals are the signals that exec passes on to the command. SIGWINCH is passed on as a change in
// the size of the command's terminal.
var forwardedSignals = []os.Signal{
	unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT, unix.SIGTSTP,
	unix.SIGTTIN, unix.SIGTTOU, unix.SIGUSR1, unix.SIGUSR2, unix.SIGSEGV, unix.SIGCONT, unix.SIGWINCH,
}

var execCommand = command{
	name: "exec", usage: "COMMAND [ARG...]", minArgs: 1, maxArgs: many, passthrough: true,
	summary: "Run a command under the daemon",
	details: `No shell reads the command, and flags end at its name. Its input, output,
signals and exit code are this program's. It gets a terminal if stdout is one.`,
	example: "pebble exec --context db --timeout 1m pg_dump app > app.sql",
	setup: func(a *app, flags *flagSet) action {
		req := client.ExecRequest{Environment: map[string]string{}}
		name := os.Getenv("TERM")
		if name != "" {
			req.Environment["TERM"] = name
		}
		flags.StringVarP(&req.WorkingDir, "working-dir", "w", "", "run in `DIR`")
		flags.Func("env", "set a variable, as `KEY=VALUE`; may be repeated", func(pair string) error {
			key, value, _ := strings.Cut(pair, "=")
			req.Environment[key] = value
			return nil
		})
		flags.owner(&req.Owner)
		flags.StringVar(&req.ServiceContext, "context", "",
			"start from the environment, user and directory of `SERVICE`")
		timeout := flags.duration("timeout", "kill the command after `DURATION`")
		tty := flags.BoolP("tty", "t", false, "give the command a terminal")
		noTTY := flags.BoolP("no-tty", "T", false, "give it none")
		interactive := flags.BoolP("interactive", "i", false, "join stdin to that terminal")
		notInteractive := flags.BoolP("no-interactive", "I", false, "give it stdin through a pipe")
		flags.exclusive("tty", "no-tty")
		flags.exclusive("interactive", "no-interactive")
		flags.require(func() error {
			terminalByDefault := !*noTTY && isTerminal(a.stdout)
			req.Terminal = *tty || terminalByDefault
			onTerminal := req.Terminal && isTerminal(a.stdin) && isTerminal(a.stdout)
			interactiveByDefault := !*notInteractive && onTerminal
			req.Interactive = *interactive || interactiveByDefault
			if req.Interactive && !req.Terminal {
				return errors.New("cannot use -i without a terminal (add -t)")
			}
			return nil
		})
		return func(ctx context.Context, argv []string) error {
			req.Command = argv
			req.Timeout = client.Duration(*timeout)
			return a.exec(ctx, req)
		}
	},
}

func (a *app) exec(ctx context.Context, req client.ExecRequest) error {
	streams := client.Streams{Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr}
	if file, ok := a.stderr.(*os.File); ok {
		if info, err := file.Stat(); err == nil && isFile(a.stdout, info) {
			// Stdout and stderr are the same file. Asking for them as one stream is the only way to keep
			// their order.
			streams.Stderr = nil
		}
	}
	if req.Terminal {
		req.Width, req.Height = terminalSize(a.stdout)
	}
	if fd, ok := terminalFD(a.stdin); ok && req.Terminal {
		state, err := term.MakeRaw(fd)
		if err != nil {
			return fmt.Errorf("cannot put the terminal in raw mode: %w", err)
		}
		// Restoring fails if the terminal has hung up, and then there is nothing to restore.
		defer func() { _ = term.Restore(fd, state) }()
	}

	// Until the command has started, an interrupt cancels the request. The forwarded signals are never
	// released, because this program exits when the command ends.
	starting, started := interruptible(ctx)
	signals := make(chan os.Signal, len(forwardedSignals))
	signal.Notify(signals, forwardedSignals...)
	process, err := a.client.Exec(starting, req, streams)
	started()
	if err != nil {
		return err
	}
	return a.forwardSignals(ctx, process, signals, req.Terminal)
}

// forwardSignals passes signals on to a command until it ends, and returns its exit code as an error. After
// SIGHUP it leaves the command running and returns, unless the daemon is in this process.
func (a *app) forwardSignals(
	ctx context.Context, process *client.Process, signals <-chan os.Signal, hasTerminal bool,
) error {
	ended := make(chan error, 1)
	go func() {
		code, err := process.Wait(ctx)
		if err == nil {
			err = exitWith(code)
		}
		ended <- err
	}()
	for {
		// Errors in sending a signal or a size are ignored. They happen if the command has just ended,
		// which Wait reports.
		select {
		case err := <-ended:
			return err
		case received := <-signals:
			if received == unix.SIGWINCH {
				width, height := terminalSize(a.stdout)
				if hasTerminal && width > 0 {
					_ = process.Resize(width, height)
				}
				continue
			}
			_ = process.Signal(unix.SignalName(received.(unix.Signal)))
			if received == unix.SIGHUP && !a.ownsDaemon {
				_ = process.Detach()
				a.printStderr("Got SIGHUP and passed it on; not waiting for the command.")
				return nil
			}
		}
	}
}
